"""Prints a line for each of libusb's hot-plug callbacks.

A device that arrives is opened inside the callback, and is then asked for its serial number.
"""
import usb1


def on_event(context, device, event):
    if event == usb1.HOTPLUG_EVENT_DEVICE_LEFT:
        print("left", flush=True)
        return
    try:
        # libusb allows no transfer inside a callback, so the question is put once it has returned.
        opened.append(device.open())
    except usb1.USBError as error:
        print("failed", error, flush=True)


opened = []
with usb1.USBContext() as context:
    context.hotplugRegisterCallback(on_event, flags=0)
    print("listening", flush=True)
    while True:
        context.handleEvents()
        while opened:
            handle = opened.pop()
            print("opened", handle.getSerialNumber(), flush=True)
            handle.close()
