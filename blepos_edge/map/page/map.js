// The live map. Names reach the page only through textContent and fillText, so they stay text.

import { colours, floorChooser, painterOf, readColours } from "./painter.js";
import { fill } from "./rows.js";
import { View } from "./view.js";

const TRAIL_S = 8, TRAIL_STEP_S = 0.25, STALE_S = 3, FORGET_S = 600, SERVER_SILENCE_S = 4;
const MAX_DETAILED = 60;  // with more tags in sight, only the chosen one has its label, trail and circle
const MAX_LISTED = 50, LIST_EVERY_MS = 500, TAP_REACH_PX = 20;
const PALETTE = ["#2f7ed8", "#e0662b", "#1f9e6e", "#b04fc4", "#d6336c", "#0f9bb0", "#9a8412", "#6d5fe0"];

const $ = id => document.getElementById(id);
const now = () => performance.now() / 1000;
const site = await (await fetch("site.json")).json();
const canvas = $("floor"), tags = new Map();
const anchorIds = site.floors.flatMap(each => each.anchors.map(anchor => anchor.id));
let floor = site.floors[0];  // the one in view
let health = {}, trouble = null, newsAt = now(), chosen = null, frameIsDue = false;

const view = new View(canvas, site.box, redraw, (x, y) => {
  const away = tag => Math.hypot(tag.x - x, tag.y - y) * view.scale;
  choose([...tags.values()].filter(tag => isOnFloor(tag) && away(tag) < TAP_REACH_PX).sort((a, b) => away(a) - away(b))[0]?.name);
});
const { pen, clear, trace, disc, paint, write, drawFloor, drawAnchor } = painterOf(view);
const showFloor = floorChooser(site, $("floors"), shown => { floor = shown; redraw(); }, redraw);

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
  clear();
  drawFloor(floor);
  for (const anchor of floor.anchors) drawAnchor(anchor, anchorColour(anchor.id));
  drawTags();
}

// The lists beside the map

function list() {
  const wanted = $("search").value.toLowerCase();
  readColours();
  if (now() - newsAt > SERVER_SILENCE_S) trouble = "The map's server is down. Start it again with: blepos map";
  for (const tag of tags.values()) if (ageOf(tag) > FORGET_S) tags.delete(tag.name);
  const found = [...tags.values()].filter(tag => `${tag.name}\n${tag.label}\n${tag.zone ?? ""}\n${tag.level ?? ""}`.toLowerCase().includes(wanted));
  found.sort((a, b) => (found.length > MAX_LISTED && (b.name === chosen) - (a.name === chosen)) || (a.label < b.label ? -1 : 1));
  fill($("tags"), found.slice(0, MAX_LISTED).map(tag => [
    tag.label,
    [tag.inside ? tag.zone : "outside", tag.level, `${tag.x.toFixed(1)}, ${tag.y.toFixed(1)} \u00b1${tag.accuracy.toFixed(1)} m`, showAge(ageOf(tag))].filter(Boolean).join(" \u00b7 "),
    ageOf(tag) > STALE_S ? colours.faint : tag.colour,
    tag.name,
  ]), chosen);
  fill($("anchors"), [...new Set([...anchorIds, ...Object.keys(health.anchors ?? {})])].map(id => {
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
showFloor(floor);
new EventSource("events").onmessage = event => takeNews(JSON.parse(event.data));
setInterval(list, LIST_EVERY_MS);
list();
