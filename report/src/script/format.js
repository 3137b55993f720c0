// Numbers as people read them.

export const LINE_BYTES = 64;

export const count = d3.format(",d");
export const percent = d3.format(".1%");
const short = d3.format(".4~r");

export const shareOf = (part, whole) => (whole ? part / whole : 0);

/** The largest of `names`, each `step` times the last, of which `value` holds at least one. */
function unitFor(value, step, names) {
  const power = d3.range(names.length).findLast((power) => value >= step ** power) ?? 0;
  return { name: names[power], size: step ** power };
}

export const timeUnit = (nanoseconds) => unitFor(nanoseconds, 1000, ["ns", "µs", "ms", "s"]);
export const rateUnit = (bytesPerSecond) =>
  unitFor(bytesPerSecond, 1000, ["B/s", "kB/s", "MB/s", "GB/s"]);
const sizeUnit = (bytes) => unitFor(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

const withUnit = (unitOf) => (value) => `${short(value / unitOf(value).size)} ${unitOf(value).name}`;
export const time = withUnit(timeUnit);
export const rate = withUnit(rateUnit);
export const size = withUnit(sizeUnit);

/** Addresses travel as line numbers, which a double holds exactly. */
export const address = (line) => `0x${(BigInt(Math.round(line)) * BigInt(LINE_BYTES)).toString(16)}`;

/** As much of both ends of `text` as fits in about `pixels`. Names differ most at their ends. */
export function clip(text, pixels) {
  const room = Math.floor(pixels / 6.8);
  if (text.length <= room) return text;
  return room < 3 ? "" : `${text.slice(0, room >> 1)}…${text.slice(text.length - ((room - 1) >> 1))}`;
}
