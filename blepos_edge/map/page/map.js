// The live map. Names reach the page only through textContent and fillText, so they stay text.

import { View } from "./view.js";

const TRAIL_S = 8, TRAIL_STEP_S = 0.25, STALE_S = 3, FORGET_S = 600, SERVER_SILENCE_S = 4;
const MAX_DETAILED = 60;  // with more tags in sight, only the chosen one has its label, trail and circle
const MAX_LISTED = 50, LIST_EVERY_MS = 500, TAP_REACH_PX = 20;
const PALETTE = ["#2f7ed8", "#e0662b", "#1f9e6e", "#b04fc4", "#d6336c", "#0f9bb0", "#9a8412", "#6d5fe0"];
const FONT = "12px system-ui, sans-serif";

const $ = id => document.getElementById(id);
const now = () => performance.now() / 1000;
const site = await (await fetch("site.json")).json();
const canvas = $("floor"), pen = canvas.getContext("2d"), tags = new Map();
const anchorIds = site.floors.flatMap(each => each.anchors.map(anchor => anchor.id));
let floor = site.floors[0];  // the one in view
let health = {}, trouble = null, newsAt = now(), chosen = null, frameIsDue = false, colours = {};

const view = new View(canvas, site.box, redraw, (x, y) => {
  const away = tag => Math.hypot(tag.x - x, tag.y - y) * view.scale;
  choose([...tags.values()].filter(tag => isOnFloor(tag) && away(tag) < TAP_REACH_PX).sort((a, b) => away(a) - away(b))[0]?.name);
});

function takeNews(news) {
  ({ health, trouble } = news);
  newsAt = now();
  for (const [name, age, x, y, accuracy, zone, level, inside] of news.tags) {
    if (!tags.has(name)) tags.set(name, { name, label: Object.hasOwn(site.labels, name) ? site.labels[name] : name, trail: [], colour: PALETTE[tags.size % PALETTE.length] });
    const tag = tags.get(name);
    if (tag.level !== level) tag.trail = [];
    Object.assign(tag, { at: newsAt - age, x, y, accuracy: Math.max(accuracy, 0), zone, level, inside });
    if (name === chosen && !tag.trail.length) showFloor(floorOf(tag));
    tag.trail = tag.trail.filter(point => tag.at - point.at < TRAIL_S);
    if (!(tag.at - tag.trail[tag.trail.length - 1]?.at < TRAIL_STEP_S)) tag.trail.push({ at: tag.at, x, y });
  }
  redraw();
}

function choose(name) {
  chosen = name === chosen ? null : name;
  if (tags.has(chosen)) showFloor(floorOf(tags.get(chosen)));
  list();
}

function showFloor(wanted) {
  floor = wanted;
  for (const each of site.floors) each.button?.setAttribute("aria-pressed", each === floor);
  if (floor.plan) floor.image ??= Object.assign(new Image(), { onload: redraw, src: `plan/${site.floors.indexOf(floor)}` });
  redraw();
}

const floorOf = tag => site.floors.find(each => each.name === tag.level) ?? site.floors[0];
const isOnFloor = tag => floorOf(tag) === floor;
const ageOf = tag => now() - tag.at;
const showAge = age => age < 90 ? `${age.toFixed(age < STALE_S ? 1 : 0)} s ago` : `${Math.round(age / 60)} min ago`;
const anchorHealth = id => (!trouble && Object.hasOwn(health.anchors ?? {}, id)) ? health.anchors[id] : null;

function anchorColour(id) {
  const { state, problem } = anchorHealth(id) ?? {};
  if (["streaming", "idle"].includes(state)) return problem ? colours.warn : colours.good;
  return !state ? colours.faint : ["starting", "set aside"].includes(state) ? colours.warn : colours.bad;
}

// Drawing

function redraw() {
  if (!frameIsDue) requestAnimationFrame(draw);
  frameIsDue = true;
}

function trace(points) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(view.px(x), view.py(y));
}

function disc(x, y, radius) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
}

function paint(fill, stroke, width = 1, fillAlpha = 1) {
  const alpha = pen.globalAlpha;
  if (fill) {
    Object.assign(pen, { fillStyle: fill, globalAlpha: alpha * fillAlpha }).fill();
    pen.globalAlpha = alpha;
  }
  if (stroke) Object.assign(pen, { strokeStyle: stroke, lineWidth: width }).stroke();
}

function write(text, x, y, colour, textAlign = "center") {
  Object.assign(pen, { textAlign, strokeStyle: colours.floor, lineWidth: 3, fillStyle: colour });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
}

function drawFloor() {
  const hasPlan = floor.image?.naturalWidth;
  trace([...floor.outline, floor.outline[0]]);
  paint(colours.floor);
  if (hasPlan) {
    const [[left, bottom], [right, top]] = floor.plan;
    pen.drawImage(floor.image, view.px(left), view.py(top), (right - left) * view.scale, (top - bottom) * view.scale);
  }
  const step = [0.1, 0.5, 1, 5, 10, 50, 100, 500].find(metres => metres * view.scale > 28) ?? 1000;
  if (!hasPlan) {
    const [left, top] = view.metres(0, 0), [right, bottom] = view.metres(view.width, view.height);
    pen.save();
    pen.clip();
    pen.beginPath();
    for (let x = Math.ceil(left / step) * step; x < right; x += step) pen.rect(view.px(x), 0, 1, view.height);
    for (let y = Math.ceil(bottom / step) * step; y < top; y += step) pen.rect(0, view.py(y), view.width, 1);
    paint(colours.line, null, 0, 0.6);
    pen.restore();
  }
  for (const { name, outline } of floor.zones) {
    trace([...outline, outline[0]]);
    paint(colours.zone, colours.zone, 1, 0.08);
    const [x, y] = outline.reduce((best, corner) => corner[1] - corner[0] > best[1] - best[0] ? corner : best);
    write(name, view.px(x) + 14, view.py(y) + 26, colours.zone, "left");
  }
  for (const wall of floor.walls) {
    trace(wall);
    paint(null, colours.faint, 2.5);
  }
  trace([...floor.outline, floor.outline[0]]);
  paint(null, colours.ink, 2);
  pen.beginPath();
  pen.rect(14, view.height - 16, step * view.scale, 3);
  paint(colours.faint);
  write(`${step} m`, 14, view.height - 22, colours.faint, "left");
}

// A fan shows where an anchor on a wall faces. One that faces the floor has a ring, with a tick where its up points.
function drawAnchor({ id, at, facing, flat }) {
  const x = view.px(at[0]), y = view.py(at[1]), colour = anchorColour(id);
  const heading = facing ? Math.atan2(-facing[1], facing[0]) : 0, half = flat ? Math.PI : 0.8;
  if (facing) {
    pen.beginPath();
    pen.moveTo(x, y);
    pen.arc(x, y, flat ? 15 : 26, heading - half, heading + half);
    paint(colour, null, 0, 0.25);
    pen.beginPath();
    pen.moveTo(x, y);
    pen.lineTo(x + 20 * Math.cos(heading), y + 20 * Math.sin(heading));
    paint(null, colour, 1.5);
  }
  pen.beginPath();
  pen.rect(x - 6, y - 6, 12, 12);
  paint(colour, colours.floor, 2);
  const [dx, dy] = facing && !flat ? [-Math.cos(heading), -Math.sin(heading)] : [0, 1.4];
  write(id, x + 11 * dx, y + 17 * dy + 4, colours.ink, dx > 0.5 ? "left" : dx < -0.5 ? "right" : "center");
}

function drawTags() {
  const inSight = [...tags.values()].filter(tag => isOnFloor(tag) && ageOf(tag) < site.absent_after_s
    && Math.abs(view.px(tag.x) - view.width / 2) < view.width / 2 + 50 && Math.abs(view.py(tag.y) - view.height / 2) < view.height / 2 + 50);
  const detailed = inSight.filter(tag => inSight.length <= MAX_DETAILED || tag.name === chosen);
  const colourOf = tag => ageOf(tag) > STALE_S ? colours.faint : tag.colour;
  for (const tag of detailed) {
    pen.globalAlpha = 0.5;
    disc(view.px(tag.x), view.py(tag.y), Math.min(tag.accuracy * view.scale, 1e4));
    paint(colourOf(tag), colourOf(tag), 1, 0.2);
    trace([...tag.trail, tag].map(point => [point.x, point.y]));
    paint(null, colourOf(tag), 2.5);
  }
  pen.globalAlpha = 1;
  for (const tag of inSight) {
    disc(view.px(tag.x), view.py(tag.y), tag.name === chosen ? 8 : detailed.length < inSight.length ? 3.5 : 6);
    paint(tag.inside ? colourOf(tag) : colours.floor, tag.name === chosen ? colours.ink : !tag.inside && colourOf(tag), 2);
  }
  for (const tag of detailed) {
    const label = ageOf(tag) > STALE_S ? `${tag.label}, ${showAge(ageOf(tag))}` : tag.label;
    write(label, view.px(tag.x), view.py(tag.y) - 12, colours.ink);
  }
}

function draw() {
  frameIsDue = false;
  pen.setTransform(view.density, 0, 0, view.density, 0, 0);
  pen.clearRect(0, 0, view.width, view.height);
  Object.assign(pen, { font: FONT, lineJoin: "round", lineCap: "round" });
  drawFloor();
  floor.anchors.forEach(drawAnchor);
  drawTags();
}

// The lists beside the map

// Rows are reused, so that a click or a selection survives an update.
function fill(listId, entries) {
  const rows = $(listId).children;
  while (rows.length > entries.length) rows[rows.length - 1].remove();
  entries.forEach(([name, detail, colour, key], index) => {
    const row = rows[index] ?? $(listId).appendChild(document.createElement("li"));
    if (!row.firstChild) row.append(...["i", "b", "small"].map(kind => document.createElement(kind)));
    row.children[0].style.background = colour;
    [name, detail].forEach((text, at) => {
      if (row.children[at + 1].textContent !== text) row.children[at + 1].textContent = text;
    });
    row.dataset.key = key ?? "";
    row.classList.toggle("chosen", key === chosen);
  });
}

function list() {
  const style = getComputedStyle(document.body), wanted = $("search").value.toLowerCase();
  for (const name of ["floor", "ink", "faint", "line", "zone", "good", "warn", "bad"]) colours[name] = style.getPropertyValue(`--${name}`);
  if (now() - newsAt > SERVER_SILENCE_S) trouble = "The map's server is down. Start it again with: blepos map";
  for (const tag of tags.values()) if (ageOf(tag) > FORGET_S) tags.delete(tag.name);
  const found = [...tags.values()].filter(tag => `${tag.name}\n${tag.label}\n${tag.zone ?? ""}\n${tag.level ?? ""}`.toLowerCase().includes(wanted));
  found.sort((a, b) => (found.length > MAX_LISTED && (b.name === chosen) - (a.name === chosen)) || (a.label < b.label ? -1 : 1));
  fill("tags", found.slice(0, MAX_LISTED).map(tag => [
    tag.label,
    [tag.inside ? tag.zone : "outside", tag.level, `${tag.x.toFixed(1)}, ${tag.y.toFixed(1)} \u00b1${tag.accuracy.toFixed(1)} m`, showAge(ageOf(tag))].filter(Boolean).join(" \u00b7 "),
    ageOf(tag) > STALE_S ? colours.faint : tag.colour,
    tag.name,
  ]));
  fill("anchors", [...new Set([...anchorIds, ...Object.keys(health.anchors ?? {})])].map(id => {
    const { state, problem, rate } = anchorHealth(id) ?? {};
    return [id, problem ? `${state}: ${problem}` : state ? `${state}, ${Math.round(rate)} reports/s` : "no news", anchorColour(id)];
  }));
  $("count").textContent = tags.size;
  $("more").textContent = !tags.size ? "None has been heard yet." : found.length > MAX_LISTED ? `and ${found.length - MAX_LISTED} more` : "";
  $("method").textContent = !health.method ? "" : health.model_error ? `${health.method}; the model is not in use` : health.method;
  Object.assign($("trouble"), { hidden: !trouble, textContent: trouble });
  redraw();
}

document.title = `${site.name} \u00b7 blepos`;
$("name").textContent = site.name;
$("fit").onclick = () => view.fit();
$("zoom-in").onclick = () => view.zoomStep(1);
$("zoom-out").onclick = () => view.zoomStep(-1);
$("search").oninput = list;
$("tags").onclick = event => {
  const tag = tags.get(event.target.closest("li")?.dataset.key);
  if (tag && !view.fitted) view.centre(tag.x, tag.y);
  choose(tag?.name);
};
for (const each of site.floors.length > 1 ? site.floors : []) {
  each.button = Object.assign(document.createElement("button"), { textContent: each.name, onclick: () => showFloor(each) });
  $("floors").prepend(each.button);  // so that the lowest is at the bottom
}
showFloor(floor);
new EventSource("events").onmessage = event => takeNews(JSON.parse(event.data));
setInterval(list, LIST_EVERY_MS);
list();
