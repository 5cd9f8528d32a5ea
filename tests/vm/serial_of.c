// Opens each FTDI adapter that it may through libusb, and prints the serial that the device answers.
#include <libusb-1.0/libusb.h>
#include <stdio.h>

int main(void) {
  libusb_device **devices;
  if (libusb_init(NULL) < 0 || libusb_get_device_list(NULL, &devices) < 0) return 1;
  for (; *devices; devices++) {
    struct libusb_device_descriptor about;
    libusb_device_handle *handle;
    unsigned char serial[64];
    libusb_get_device_descriptor(*devices, &about);
    if (about.idVendor != 0x0403 || libusb_open(*devices, &handle) < 0) continue;
    if (libusb_get_string_descriptor_ascii(handle, about.iSerialNumber, serial, sizeof serial) > 0) {
      puts((char *)serial);
    }
    libusb_close(handle);
  }
  return 0;
}
