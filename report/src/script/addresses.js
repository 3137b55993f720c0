// The heat map's vertical axis: the sampled addresses in order, with unused stretches left out.

const PAGE_LINES = 64;

export class AddressAxis {
  /** `order` lists sample numbers by space, then line. Physical memory is one space. */
  constructor(order, lines, spaceOf) {
    Object.assign(this, { order, lines, spaceOf });
    const gaps = order.map((sample, at) => {
      const before = order[Math.max(at - 1, 0)];
      return spaceOf(sample) === spaceOf(before) ? lines[sample] - lines[before] : Infinity;
    });
    // A sparse sample of a dense array has wide gaps, which must keep their proportions.
    const typical = d3.median(gaps.filter((gap, at) => at % 16 === 1 && gap && gap < Infinity));
    const widest = Math.max(PAGE_LINES, 8 * (typical ?? 0));
    this.positions = d3.cumsum(gaps, (gap) => Math.min(gap, widest));
    this.length = (this.positions.at(-1) ?? 0) + 1;
  }

  /** The number of the sample nearest to `position`. */
  sampleNear(position) {
    return this.order[d3.bisectCenter(this.positions, position)];
  }

  /** From where to where it shows the samples that `belongs` accepts. */
  extent(belongs) {
    const [low, high] = d3.extent(this.positions.filter((_, at) => belongs(this.order[at])));
    return low == null ? null : [low, high + 1];
  }

  /** The unbroken stretches that hold a tenth or more of the samples that `belongs` accepts. */
  clusters(belongs) {
    const positions = this.positions.filter((_, at) => belongs(this.order[at]));
    const clusters = [];
    let first = 0;
    positions.forEach((position, at) => {
      if (positions[at + 1] - position < this.length / 200) return;
      if (at + 1 - first >= positions.length / 10) clusters.push([positions[first], position + 1]);
      first = at + 1;
    });
    return clusters;
  }
}

/** Gives the axis of a view under the trace's filters. Sorts each view once. */
export function axisMaker(trace) {
  const { samples } = trace;
  const processOf = samples.lane.map((_, sample) => trace.rowOf(sample, "process").number);
  const sorted = {};
  return (view) => {
    const lines = samples[view];
    const spaceOf = view === "virtual" ? (sample) => processOf[sample] : () => 0;
    sorted[view] ??= d3.range(lines.length)
      .filter((sample) => lines[sample] != null)
      .sort((a, b) => spaceOf(a) - spaceOf(b) || lines[a] - lines[b]);
    const passes = trace.passing(trace.cubes.at(-1));
    return new AddressAxis(sorted[view].filter((sample) => passes[samples.lane[sample]]), lines, spaceOf);
  };
}
