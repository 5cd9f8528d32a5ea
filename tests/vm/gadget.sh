#!/bin/sh
# Makes USB devices in the guest, with any IDs and strings, which QEMU's own devices cannot have.
# Each is a gadget on a dummy_hcd controller, so the guest's kernel is both the device and its host.
#   gadget.sh load                                             load the kernel's modules
#   gadget.sh make SERIAL acm|hid VENDOR PRODUCT MAKER MODEL   a serial stick, or a mouse
#   gadget.sh plug SERIAL 0..7                                 plug it into that controller
#   gadget.sh unplug SERIAL
set -eu
gadget=/config/usb_gadget/${2:-}

case $1 in
  load)
    for module in $(grep -v veth /modules/spare); do
      insmod "/modules/$module.ko" $([ "$module" != dummy_hcd ] || echo num=8)
    done
    mkdir /config; mount -t configfs configfs /config ;;
  make)
    mkdir "$gadget"; cd "$gadget"
    mkdir strings/0x409 configs/c.1 "functions/$3.0"
    echo "0x$4" >idVendor; echo "0x$5" >idProduct
    echo "$2" >strings/0x409/serialnumber; echo "$6" >strings/0x409/manufacturer; echo "$7" >strings/0x409/product
    if [ "$3" = hid ]; then
      echo 3 >functions/hid.0/report_length
      # The report descriptor: a mouse with eight buttons, and X and Y as relative bytes.
      echo 05010902a101 0901a100 0509190129081500250175019508 8102 0501093009311581257f75089502 8106 c0c0 |
        xxd -r -p >functions/hid.0/report_desc
    fi
    ln -s "functions/$3.0" configs/c.1/ ;;
  plug) echo "dummy_udc.$3" >"$gadget/UDC" ;;
  unplug) echo >"$gadget/UDC" ;;
esac
