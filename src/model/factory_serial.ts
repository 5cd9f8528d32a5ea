// Cheap devices often have a serial that is the same on every unit, and so says nothing of which
// one it is.

/**
 * Whether it looks like what every unit leaves the factory with: 0001, 01.00.00, 12345678, SERIAL.
 */
export function isFactorySerial(serial: string): boolean {
  const text = serial.toLowerCase().replace(/^(sn|0x)|[\s._:-]/g, "");
  return /^0*\d?0*$|^(.)\1+$|^20\d{6}0001$|serial|default|unknown|^n\/?a$|^none$/.test(text) ||
    ["0123456789abcdef", "1234567890abcdef"].some((run) => run.includes(text.replace(/^0+/, "")));
}
