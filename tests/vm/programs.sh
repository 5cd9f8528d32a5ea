#!/usr/bin/env bash
# Fetches udev, and the programs that look for their devices through it, into TOOLS_DIR. It installs
# nothing system-wide: the guest lays TOOLS_DIR/udev/usr over this machine's /usr. It is sourced
# after tests/cluster/tools.sh.
from_debian udev bookworm udev python3-{serial,pyudev,usb1} \
  libinput{-tools,-bin,10} libevdev2 libgudev-1.0-0 libmtdev1 libwacom{9,-common}
# Debian 12's packages still name /bin and /lib, which are links into /usr on a running system.
for folder in "$TOOLS_DIR"/udev/{bin,sbin,lib}; do
  [[ ! -d $folder ]] || { cp -a "$folder" "$TOOLS_DIR/udev/usr/" && rm -r "$folder"; }
done

# zigbee-herdsman is the library of Zigbee2MQTT, and supports only some versions of Node.
from_conda zigbee nodejs=24
[[ -d $TOOLS_DIR/zigbee/node_modules/serialport ]] ||
  npm install --silent --ignore-scripts --no-save --prefix "$TOOLS_DIR/zigbee" zigbee-herdsman@11.3.0 serialport@13.0.0
