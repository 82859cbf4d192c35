// The page's state: what is shown, and whether it is live. Text from a message only ever becomes textContent.

import { TRACE_S, colour, drawScan, drawTrace, prepare, roundUp, write } from "./draw.js";

const VERDICTS = { trusted: "✓ Trusted", uncertain: "△ Uncertain", rejected: "✕ Rejected" };
const ARRAY_TYPES = { float32: Float32Array, uint8: Uint8Array };
const RECONNECT_MS = 1000;
// The server answers within half a second, so a slower answer was held up on the way and is that much older.
const LONGEST_ANSWER_MS = 600;

const element = (id) => document.getElementById(id);
let latest = null, frozen = null, link = "viewer lost", points = [];
let uncertaintyScale = 0, rescaledMs = 0, drawPending = false;

function decode(buffer, delayMs) {
  const prefix = new DataView(buffer);
  let offset = 12 + prefix.getUint32(8, true);
  const result = JSON.parse(new TextDecoder().decode(buffer.slice(12, offset)));
  result.arrays = Object.fromEntries(result.arrays.map(({ name, shape, dtype }) => {
    const Type = ARRAY_TYPES[dtype], size = shape[0] * shape[1] * Type.BYTES_PER_ELEMENT;
    return [name, { shape, values: new Type(buffer.slice(offset, (offset += size))) }];
  }));
  // The wall clock, since the other one stands still while a laptop sleeps.
  const sentMs = Date.now() - delayMs;
  result.atMs = sentMs - 1e3 * prefix.getFloat32(0, true);
  result.liveUntilMs = sentMs + 1e3 * prefix.getFloat32(4, true);
  return result;
}

function connect() {
  const socket = new WebSocket(`ws://${location.host}/stream`);
  let askedMs;
  const ask = () => { askedMs = Date.now(); socket.send("next"); };
  socket.binaryType = "arraybuffer";
  socket.onopen = ask;
  socket.onmessage = ({ data }) => {
    if (typeof data === "string") {
      link = JSON.parse(data).daemon_connected ? "connected" : "daemon lost";
    } else {
      link = "connected";
      latest = decode(data, Math.max(0, Date.now() - askedMs - LONGEST_ANSWER_MS));
      const { atMs, liveUntilMs, mwur, verdict, run_id, sequence } = latest;
      points.push({ atMs, liveUntilMs, mwur, verdict, run_id, sequence });
      points = points.filter((point) => point.atMs > Date.now() - 1e3 * TRACE_S);
      if (!frozen && !drawPending) requestAnimationFrame(showResult);
      drawPending ||= !frozen;
    }
    ask();
  };
  socket.onclose = () => { link = "viewer lost"; setTimeout(connect, RECONNECT_MS); };
}

function state() {
  if (frozen) return "frozen";
  if (!latest) return "waiting";
  const { liveUntilMs, atMs } = latest, nowMs = Date.now();
  return link === "connected" && atMs <= nowMs && nowMs < liveUntilMs ? "live" : "stale";
}

function setText(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

function showState() {
  const now = state(), shown = frozen ?? latest;
  const ageS = shown && Math.max(0, (Date.now() - shown.atMs) / 1e3);
  const age = ageS < 120 ? `${Math.round(ageS)} s old` : `${Math.round(ageS / 60)} min old`;
  const cause = {
    "connected": "The daemon is running, but has no new result. Check the scanner.",
    "daemon lost": "The daemon does not answer.",
    "viewer lost": "The viewer's server does not answer.",
  }[link];
  document.body.dataset.state = now;
  document.title = `${now.toUpperCase()} – sonoedge`;
  setText("state", now.toUpperCase());
  setText("state-detail", { live: "", frozen: "Press F to go back to the stream." }[now] ?? cause);
  setText("banner", { waiting: "Waiting for the first frame", stale: `STALE: this picture is ${age}`, frozen: `FROZEN: ${age}` }[now] ?? "");
  setText("verdict-title", { stale: "Last verdict (stale)", frozen: "Verdict of the frozen frame" }[now] ?? "Verdict");
  if (!frozen) drawTrace(...prepare(element("trace")), points.filter((point) => point.atMs > Date.now() - 1e3 * TRACE_S), Date.now());
}

/** The overlay's scale rises at once and falls only every few seconds, so that its colours do not flicker. */
function overlays({ arrays: { uncertainty } }) {
  const wanted = element("show-uncertainty").checked && uncertainty;
  if (wanted) {
    const sample = uncertainty.values.filter((_, i) => i % 7 === 0).sort();
    const scale = roundUp(Math.max(sample[Math.floor(0.99 * sample.length)], 1e-9));
    if (scale >= uncertaintyScale || Date.now() - rescaledMs > 5000) [uncertaintyScale, rescaledMs] = [scale, Date.now()];
  }
  return { showMask: element("show-mask").checked, uncertaintyScale: wanted ? uncertaintyScale : 0 };
}

function fill(id, rows) {
  const tag = (name, textContent) => Object.assign(document.createElement(name), { textContent });
  element(id).replaceChildren(...rows.flatMap((row) => (Array.isArray(row) ? [tag("dt", row[0]), tag("dd", row[1])] : tag("li", row))));
}

function resultsPerS(result) {
  const first = points.find((point) => point.run_id === result.run_id && point.atMs > result.atMs - 3000);
  return first && first.atMs < result.atMs ? (1e3 * (result.sequence - first.sequence)) / (result.atMs - first.atMs) : null;
}

const number = (value, digits, unit = "") => (value === null ? "–" : value.toFixed(digits) + unit);

function showResult() {
  drawPending = false;
  const result = frozen ?? latest;
  if (!result) return;
  drawScan(...prepare(element("scan")), result, overlays(result));
  document.body.dataset.verdict = result.verdict;
  setText("verdict", VERDICTS[result.verdict]);
  fill("reasons", result.reasons.length ? result.reasons.map(({ text }) => text) : ["The RF is sound, and the error bound is within tolerance."]);
  fill("scores", [
    ["MWUR", number(result.mwur, 4)],
    ["Confidence", number(result.confidence && Math.floor(1000 * result.confidence) / 10, 1, " %")],
    ["Error bound (MAE)", number(result.error_bound, 3)],
    ...(result.audit ? [
      ["Measured error", number(result.audit.error, 3)],
      ["Error of plain DAS", number(result.audit.das_error, 3)],
      ["Last audit", number(result.audit.age_s, 0, " s ago")],
    ] : []),
    ["Signal to noise", number(result.snr_db, 0, " dB")],
  ]);
  fill("stream", [
    ["Frame", result.frame_id],
    ["Rate", number(resultsPerS(result), 1, " /s")],
    ["Latency", number(result.latency_ms, 1, " ms")],
    ["Dropped", result.dropped],
    ["Backend", result.backend],
    ["Bundle", result.bundle],
  ]);
  element("freeze").disabled = element("snapshot").disabled = false;
  showState();
}

function toggleFreeze() {
  frozen = frozen ? null : latest;
  element("freeze").setAttribute("aria-pressed", Boolean(frozen));
  element("freeze").firstChild.textContent = frozen ? "Resume" : "Freeze";
  showResult();
}

/** A PNG that carries its verdict and reasons, so that the picture cannot be passed on without them. */
function snapshot() {
  const result = frozen ?? latest, canvas = document.createElement("canvas"), scanHeight = 760, time = new Date(result.atMs);
  const lines = [
    `Frame ${result.frame_id}, ${time.toLocaleString()}. MWUR ${number(result.mwur, 4)}. ${result.bundle} on ${result.backend}. For research; not a medical device.`,
    ...result.reasons.flatMap(({ text }) => text.match(/\S.{0,150}(?=\s|$)|\S{1,150}/g) ?? []),
  ];
  const [pen, width, height] = prepare(canvas, 1280, scanHeight + 44 + 20 * lines.length);
  pen.fillRect(0, 0, width, height);
  drawScan(pen, width, scanHeight, result, overlays(result));
  write(pen, VERDICTS[result.verdict], 24, scanHeight + 8, "left", colour(result.verdict), "700 20px system-ui, sans-serif");
  lines.forEach((line, index) => write(pen, line, 24, scanHeight + 36 + 20 * index, "left", colour("text")));
  const download = `sonoedge-${time.toISOString().replace(/[-:]|\.\d+/g, "")}-frame-${result.frame_id}.png`;
  Object.assign(document.createElement("a"), { href: canvas.toDataURL(), download }).click();
}

element("freeze").onclick = toggleFreeze;
element("snapshot").onclick = snapshot;
element("show-mask").onchange = element("show-uncertainty").onchange = showResult;
addEventListener("keydown", ({ key, ctrlKey, metaKey, altKey, repeat }) => {
  const id = { f: "freeze", s: "snapshot", m: "show-mask", u: "show-uncertainty" }[key.toLowerCase()];
  if (id && !(ctrlKey || metaKey || altKey || repeat)) element(id).click();
});
new ResizeObserver(showResult).observe(element("pictures"));
// A hidden tab is not redrawn, so what it holds must not come back labelled live.
document.addEventListener("visibilitychange", showResult);
setInterval(showState, 100);
connect();
