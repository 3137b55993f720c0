function sumByColumns(grid, width) {
  let sum = 0;
  for (let column = 0; column < 64; column++) {
    for (let at = 8 * column; at < grid.length; at += width) sum += grid[at];
  }
  return sum;
}

const grid = new Float64Array(1 << 20).fill(1);
let sum = 0;
for (let pass = 0; pass < 12; pass++) sum += sumByColumns(grid, 512);
console.log(sum);
