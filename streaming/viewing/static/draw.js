// Everything that is painted on a canvas. Sizes are CSS pixels.

const FONT = "12px system-ui, sans-serif";
const MASK_COLOUR = "#38e1ff";
const MARGIN = { left: 46, right: 18, top: 52, bottom: 52 };
export const TRACE_S = 30;

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** The canvas's context, cleared, at the screen's resolution. */
export function prepare(canvas, width = canvas.clientWidth, height = canvas.clientHeight) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return [pen, width, height];
}

export function write(pen, text, x, y, align = "left", fill = colour("quiet"), font = FONT) {
  Object.assign(pen, { textAlign: align, textBaseline: "middle", fillStyle: fill, font });
  pen.fillText(text, x, y);
}

/** The smallest of 1, 2 and 5 times a power of ten that is at least `value`. */
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((step) => step * power >= value * (1 - 1e-9));
}

// Little-endian RGBA. Uncertainty runs from clear through magenta to yellow, so it never passes for an echo.
const table = (rgba) => Uint32Array.from({ length: 256 }, (_, i) => rgba(i).reduce((sum, c, k) => sum + Math.round(c) * 256 ** k, 0));
const GREY = table((i) => [i, i, i, 255]);
const HEAT = table((i) => [200 + (55 * i) / 255, Math.max(0, 2 * i - 280), Math.max(0, 220 - i), Math.min(190, Math.max(0, 1.3 * (i - 40)))]);

function paint(pen, { values, shape: [rows, columns] }, palette, fullScale, box) {
  const pixels = new ImageData(columns, rows);
  const words = new Uint32Array(pixels.data.buffer);
  for (let i = 0; i < words.length; i++) words[i] = palette[Math.min(255, Math.round((255 * values[i]) / fullScale))];
  const source = new OffscreenCanvas(columns, rows);
  source.getContext("2d").putImageData(pixels, 0, 0);
  pen.drawImage(source, box.x, box.y, box.width, box.height);
}

function outline(pen, { values, shape: [rows, columns] }, box) {
  const dx = box.width / columns, dy = box.height / rows;
  const at = (row, column) => row >= 0 && column >= 0 && row < rows && column < columns && values[row * columns + column] > 0;
  pen.beginPath();
  for (let row = 0; row <= rows; row++) {
    for (let column = 0; column <= columns; column++) {
      const x = box.x + column * dx, y = box.y + row * dy, inside = at(row, column);
      if (inside !== at(row - 1, column)) { pen.moveTo(x, y); pen.lineTo(x + dx, y); }
      if (inside !== at(row, column - 1)) { pen.moveTo(x, y); pen.lineTo(x, y + dy); }
    }
  }
  Object.assign(pen, { strokeStyle: MASK_COLOUR, lineWidth: 1.5, lineCap: "round" });
  pen.stroke();
}

/** The message gives the centres of the outer pixels; a picture reaches half a pixel further. */
function edgesMm([first, last], count) {
  const half = (last - first) / (count - 1) / 2;
  return [1e3 * (first - half), 1e3 * (last + half)];
}

function scales(pen, box, [left, right], [near, far]) {
  const perMm = box.width / (right - left), step = roundUp(40 / perMm);
  const label = (n) => String(Number((n * step).toFixed(3)));
  Object.assign(pen, { strokeStyle: colour("quiet"), lineWidth: 1 });
  pen.beginPath();
  for (let n = Math.ceil(left / step); n * step <= right; n++) {
    const x = box.x + (n * step - left) * perMm;
    pen.moveTo(x, box.y - 6); pen.lineTo(x, box.y - 1);
    write(pen, label(n), x, box.y - 14, "center");
  }
  for (let n = Math.ceil(near / step); n * step <= far; n++) {
    const y = box.y + (n * step - near) * perMm;
    pen.moveTo(box.x - 6, y); pen.lineTo(box.x - 1, y);
    write(pen, label(n), box.x - 9, y, "right");
  }
  pen.stroke();
  write(pen, "mm", box.x - 14, box.y - 14, "right");
}

function legend(pen, box, mask, fullScale) {
  const y = box.y + box.height + 16;
  let x = box.x;
  if (mask) {
    pen.fillStyle = MASK_COLOUR;
    pen.fillRect(x, y - 1, 16, 2);
    write(pen, "mask", x + 22, y);
    x += 72;
  }
  if (fullScale) {
    const ramp = { values: Array.from({ length: 64 }, (_, i) => i), shape: [1, 64] };
    paint(pen, ramp, HEAT, 63, { x, y: y - 5, width: 64, height: 10 });
    write(pen, `uncertainty, 0 to ${Number(fullScale.toPrecision(1))}`, x + 72, y);
  }
}

/** The reconstruction and DAS at true aspect: side by side, or stacked where that makes them larger. */
export function drawScan(pen, width, height, result, { showMask, uncertaintyScale }) {
  const { image, das, mask, uncertainty } = result.arrays;
  if (!(image ?? das) || !result.x_m || !result.z_m) {
    write(pen, "This frame has no picture.", width / 2, height / 2 - 60, "center", colour("text"), "18px system-ui, sans-serif");
    return;
  }
  const [rows, columns] = (image ?? das).shape;
  const xMm = edgesMm(result.x_m, columns), zMm = edgesMm(result.z_m, rows);
  const wide = xMm[1] - xMm[0], deep = zMm[1] - zMm[0];
  const padX = MARGIN.left + MARGIN.right, padY = MARGIN.top + MARGIN.bottom;
  const fit = (across, down) => Math.min((width / across - padX) / wide, (height / down - padY) / deep);
  const stacked = fit(1, 2) > fit(2, 1), perMm = Math.max(fit(1, 2), fit(2, 1), 0.1);
  const cell = [wide * perMm + padX, deep * perMm + padY];

  [["Reconstruction", image], ["Delay-and-sum", das]].forEach(([title, picture], index) => {
    const box = {
      x: Math.round(width / 2 + cell[0] * (stacked ? -0.5 : index - 1) + MARGIN.left),
      y: Math.round(height / 2 + cell[1] * (stacked ? index - 1 : -0.5) + MARGIN.top),
      width: wide * perMm,
      height: deep * perMm,
    };
    write(pen, title, box.x, box.y - 36, "left", colour("text"), "600 14px system-ui, sans-serif");
    scales(pen, box, xMm, zMm);
    Object.assign(pen, { strokeStyle: colour("line"), lineWidth: 1 });
    pen.strokeRect(box.x - 0.5, box.y - 0.5, box.width + 1, box.height + 1);
    if (!picture) return write(pen, "None for this frame", box.x + box.width / 2, box.y + box.height / 2, "center");
    paint(pen, picture, GREY, 1, box);
    if (picture !== image) return;
    if (uncertaintyScale && uncertainty) paint(pen, uncertainty, HEAT, uncertaintyScale, box);
    if (showMask && mask) outline(pen, mask, box);
    legend(pen, box, showMask, uncertaintyScale);
  });
}

/** MWUR against time, over a strip of verdicts. The line breaks wherever the stream did. */
export function drawTrace(pen, width, height, points, nowMs) {
  const left = 42, top = 7, bottom = height - 16;
  const fullScale = roundUp(points.reduce((most, point) => Math.max(most, point.mwur ?? 0), 1e-6));
  const x = (ms) => width - ((nowMs - ms) / (1e3 * TRACE_S)) * (width - left);
  for (const [value, y] of [[fullScale, top], [0, bottom]]) {
    pen.fillStyle = colour("line");
    pen.fillRect(left, y, width - left, 1);
    if (points.length) write(pen, String(Number(value.toPrecision(1))), left - 6, y, "right");
  }
  const tones = Object.fromEntries(["trusted", "uncertain", "rejected"].map((name) => [name, colour(name)]));
  pen.beginPath();
  points.forEach((point, index) => {
    const before = points[index - 1], joined = before && point.atMs <= before.liveUntilMs;
    const from = joined ? x(before.atMs) : x(point.atMs) - 1;
    pen.fillStyle = tones[point.verdict];
    pen.fillRect(from, bottom + 6, x(point.atMs) - from + 1, 8);
    if (point.mwur === null) return;
    const y = bottom - (point.mwur / fullScale) * (bottom - top);
    if (!joined || before.mwur === null) pen.moveTo(from, y);
    pen.lineTo(x(point.atMs), y);
  });
  Object.assign(pen, { strokeStyle: colour("text"), lineWidth: 1.5, lineJoin: "round" });
  pen.stroke();
}
