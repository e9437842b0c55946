// The live map. Names reach the page only through textContent and fillText, so they stay text.

import { colours, floorChooser, painterOf, readColours } from "./painter.js";
import { Past } from "./past.js";
import { fill } from "./rows.js";
import { drawDot, drawTags, labelOf, now, Tags } from "./tags.js";
import { View } from "./view.js";
import { byName, counted, plain } from "./words.js";

const POLL_MS = 150, HIDDEN_POLL_MS = 2000, RETRY_MS = 1000, REQUEST_LIMIT_MS = 4000, LIST_EVERY_MS = 500;
const LISTED_AT_ONCE = 50, TAP_REACH_PX = 20;
const SERVER_DOWN = "The map's server is down, or cannot be reached. Start it again with: blepos map";

const $ = id => document.getElementById(id);
const pause = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));

const tags = new Tags();
let site = null, floor = null, showFloor = null;  // floor: the one in view
let news = { trouble: "Waiting for the map's server.", faults: [] }, newsAt = now();
let remarks = new Map();  // on each anchor: its level and its text
let chosen = null, isFollowing = false;  // whether the view goes with the chosen tag to another floor
let wanted = "", found = [], listedCount = LISTED_AT_ONCE, frameIsDue = false;

const view = new View($("floor"), [[0, 0], [1, 1]], redraw, tap);
const painter = painterOf(view);
const past = new Past({ clock: () => news.time_s + now() - newsAt, redraw, goTo: level => showFloor(floorNamed(level)) });

const floorNamed = level => site.floors.find(each => each.name === level) ?? site.floors[0];
const isInView = level => floorNamed(level) === floor;
const tagsOnFloor = () => tags.sorted.filter(tag => tag.isPlaced && isInView(tag.level));
const chosenDot = () => past.isOpen ? past.dot(isInView) : chosen?.isPlaced && isInView(chosen.level) ? chosen : null;

// Talking to the server

async function ask(address) {
  const answer = await fetch(address, { signal: AbortSignal.timeout(REQUEST_LIMIT_MS) });
  if (!answer.ok) throw new Error(answer.statusText);
  return answer.json();
}

async function poll() {
  for (let failureCount = 0; ;) {
    const askedAt = now();
    try {
      const fresh = await ask(`news?${new URLSearchParams({ edition: tags.edition, version: tags.version, health: news.health })}`);
      if (fresh.site !== site?.version) takeSite(await ask("site.json"));
      takeNews(fresh, askedAt);
      failureCount = 0;
    } catch {
      if (++failureCount > 1) news = { ...news, trouble: SERVER_DOWN, faults: [], health: null };
    }
    await pause(failureCount ? RETRY_MS : document.hidden ? HIDDEN_POLL_MS : POLL_MS);
  }
}

function takeSite(fresh) {
  site = fresh;
  document.title = `${site.name} \u00b7 blepos`;
  $("name").textContent = site.name;
  view.box = site.box;
  if (view.fitted) view.fit();
  showFloor = floorChooser(site, $("floors"), shown => { floor = shown; redraw(); }, list);
  showFloor(floorNamed(floor?.name));
}

function takeNews(fresh, askedAt) {
  const isFirst = !tags.edition;
  [news, newsAt] = [fresh, askedAt];
  if (news.anchors) remarks = new Map(news.anchors.map(([about, level, text]) => [about, { level, text }]));
  tags.take(news, site, askedAt);
  if (chosen && !tags.byName.has(chosen.name)) chosen = null;
  if (isFollowing && chosen?.isPlaced && !past.isOpen && !isInView(chosen.level)) showFloor(floorNamed(chosen.level));
  if (past.isOpen && !news.history) past.open(false);
  if (isFirst) list();
  if (news.tags.length && !past.isOpen) redraw();
}

// Choosing and finding

function choose(tag) {
  chosen = tag ?? null;
  isFollowing = true;
  if (chosen?.isPlaced && !past.isOpen) {
    showFloor(floorNamed(chosen.level));
    if (!view.fitted) view.reveal(chosen.x, chosen.y);
  }
  past.choose(chosen);
  list();
}

function tap(x, y) {
  if (!site || past.isOpen) return;
  const away = tag => Math.hypot(tag.x - x, tag.y - y) * view.scale;
  const [nearest] = tagsOnFloor().filter(tag => away(tag) < TAP_REACH_PX).sort((a, b) => away(a) - away(b));
  choose(nearest === chosen ? null : nearest);
}

function search() {
  wanted = plain($("search").value.trim());
  listedCount = LISTED_AT_ONCE;
  list();
  const placed = wanted ? found.filter(tag => tag.isPlaced) : [];
  if (placed.length && !past.isOpen && !placed.some(tag => isInView(tag.level))) {
    isFollowing = false;
    showFloor(floorNamed(placed[0].level));
  }
}

function onKey(event) {
  const step = { ArrowDown: 1, ArrowUp: -1, Enter: found.includes(chosen) ? 0 : 1 }[event.key];
  if (step !== undefined && found.length) {
    const index = Math.min(Math.max(found.indexOf(chosen) + step, 0), found.length - 1);
    listedCount = Math.max(listedCount, index + 1);
    choose(found[index]);
    $("tags").children[index].scrollIntoView({ block: "nearest" });
    event.preventDefault();
  } else if (event.key === "Escape") {
    $("search").value = "";
    choose(null);
    search();
  }
}

// Drawing

function redraw() {
  if (!frameIsDue) requestAnimationFrame(draw);
  frameIsDue = true;
}

const remarkOn = id => news.trouble ? undefined : remarks.get(id);
const colourOf = level => colours[level] ?? (level ? colours.warn : colours.faint);
const isMatch = name => wanted && plain(name).includes(wanted);

function draw() {
  frameIsDue = false;
  if (!floor) return;
  const { labels, clear, trace, paint, drawFloor, drawAnchor, drawNames } = painter;
  readColours();
  judgeTags();
  clear();
  drawFloor(floor);
  for (const { outline } of floor.zones.filter(zone => isMatch(zone.name))) {
    trace([...outline, outline[0]]);
    paint(colours.match, colours.match, 3, 0.15);
  }
  if (past.isOpen) past.draw(painter, view, isInView);
  const named = past.isOpen ? [] : drawTags(painter, view, tagsOnFloor(), chosen, wanted ? new Set(found) : null);
  for (const anchor of floor.anchors) drawAnchor(anchor, colourOf(remarkOn(anchor.id)?.level));

  const dot = chosenDot(), write = tag => labels.beside(labelOf(tag), view.px(tag.x), view.py(tag.y), tag.isHere ? colours.ink : colours.faint);
  drawNames(floor, anchor => ["bad", "warn"].includes(remarkOn(anchor.id)?.level), () => dot === chosen && dot && write(dot));
  named.forEach(write);
  if (dot) drawDot(painter, view, dot, 8, colours.ink);
}

// The words and the lists

function judgeTags() {
  for (const tag of tags.sorted) tag.judge(site, !news.trouble || (tag.followed && tag.age < 3));
}

function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function notice(id, text) {
  $(id).hidden = !text;
  say($(id), text ?? "");
}

// The rows keep their order, as they must not move under a finger.
function listTags() {
  found = tags.sorted.filter(tag => tag.plainWords.includes(wanted));
  fill($("tags"), found.slice(0, listedCount).map(tag => [tag.label, tag.detail, tag.colour, tag.name]), chosen?.name ?? null);
  notice("more", found.length > listedCount && `and ${found.length - listedCount} more` || "");
  say($("count"), `${tags.sorted.length}`);
  const zoneCount = site.floors.flatMap(each => each.zones).filter(zone => isMatch(zone.name)).length;
  const matches = found.length || zoneCount ? `Found: ${counted(found.length, "tag")}${zoneCount ? ` and ${counted(zoneCount, "zone")}` : ""}` : "No tag or zone matches.";
  say($("found"), wanted ? matches : found.length ? "" : "None has been heard yet.");
  $("card").hidden = !chosen || past.isOpen;
  say($("card").firstElementChild, chosen?.label ?? "");
  say($("card").lastElementChild, chosen?.detail ?? "");
}

function listAnchors() {
  const ids = new Set([...site.floors.flatMap(each => each.anchors.map(anchor => anchor.id)), ...remarks.keys()]);
  fill($("anchors"), [...ids].sort(byName).map(id => [id, remarkOn(id)?.text ?? "no news", colourOf(remarkOn(id)?.level)]));
}

function listFaults() {
  const plans = (site?.floors ?? []).filter(each => each.picture?.problem).map(each => ["the floor plan", "warn", each.picture.problem]);
  const faults = [...news.trouble ? [["the service", "bad", "nothing is current; see the banner"]] : [], ...news.faults, ...plans];
  fill($("faults"), faults.map(([about, level, text]) => [about, text, colourOf(level)]));
  say($("fault-count"), faults.length ? counted(faults.length, "fault") : "No faults");
  $("fault-count").classList.toggle("any", faults.length > 0);
}

function list() {
  readColours();
  notice("trouble", news.trouble);
  listFaults();
  if (!site) return;
  judgeTags();
  listTags();
  listAnchors();
  notice("plan-problem", floor.picture?.problem && `The floor plan is not shown: ${floor.picture.problem}.`);
  say($("method"), news.method ?? "");
  $("history").hidden = !news.history;
  if (!past.isOpen) redraw();
}

view.kept = () => site && chosenDot() && [chosenDot().x, chosenDot().y];
$("fit").onclick = () => view.fit();
$("zoom-in").onclick = () => view.zoomStep(1);
$("zoom-out").onclick = () => view.zoomStep(-1);
$("floors").onclick = () => { isFollowing = false; };
$("history").onclick = () => { past.open(!past.isOpen); list(); };
$("more").onclick = () => { listedCount += 4 * LISTED_AT_ONCE; list(); };
$("search").oninput = () => site && search();
$("search").onkeydown = $("tags").onkeydown = onKey;
$("tags").onclick = event => {
  const tag = tags.byName.get(event.target.closest("li")?.dataset.key);
  choose(tag === chosen ? null : tag);
};
addEventListener("keydown", event => {
  if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    $("search").focus();
  }
});
matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
setInterval(list, LIST_EVERY_MS);
poll();
