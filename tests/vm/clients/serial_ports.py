"""Prints the ports that pyserial lists, each with its serial number."""
import json

from serial.tools.list_ports import comports

print(json.dumps({port.device: port.serial_number for port in comports()}))
