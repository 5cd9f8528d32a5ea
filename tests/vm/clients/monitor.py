"""Prints a line for each event of udev that pyudev hears about a tty.

The kernel applies the filter, to the hashes in the header of each message.
"""
import pyudev

monitor = pyudev.Monitor.from_netlink(pyudev.Context())
monitor.filter_by("tty")
monitor.filter_by_tag("systemd")
monitor.start()
print("listening", flush=True)
for device in iter(monitor.poll, None):
    print(device.action, device.properties.get("ID_SERIAL_SHORT"), device.device_node, flush=True)
