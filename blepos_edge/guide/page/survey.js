// The guided survey. The server keeps its whole state, so the page can be reloaded or sleep at any time.
// Names reach the page only through textContent and fillText, so they stay text.

import { colours, floorChooser, painterOf, readColours } from "./painter.js";
import { fill } from "./rows.js";
import { View } from "./view.js";

const POLL_MS = 400, REQUEST_LIMIT_MS = 8000, REFUSAL_MS = 4000;
const SILENCE_S = 4, FRESH_S = 5, FAINT_DBM = -85, MAX_TAGS = 50, MAX_ANCHORS = 30;

const $ = id => document.getElementById(id);
const now = () => performance.now() / 1000;
const site = await (await fetch("site.json")).json();
let news = await (await fetch("api/news")).json();
let mode = news.by_rooms ? "rooms" : "spots";
let floor = site.floors[0];  // the one in view
let newsAt = now(), refusal = null, ended = false, frameIsDue = false, askedCount = 0, shownCount = 0;

const view = new View($("floor"), site.box, redraw, (x_m, y_m) => {
  ask(mode === "rooms" ? "room" : "spot", { floor: site.floors.indexOf(floor), x_m, y_m });
});
const { pen, clear, trace, disc, paint, drawFloor, drawAnchor, drawNames } = painterOf(view);
const showFloor = floorChooser(site, $("floors"), shown => { floor = shown; redraw(); }, redraw);

const nextStop = () => news[mode].stops[news[mode].next];
const isFresh = heard => heard.age_s < FRESH_S;
const isInView = thing => site.floors[thing.floor] === floor;

// Talking to the command

// Without keys it only fetches the news. Returns whether the request was met.
async function ask(action, keys) {
  const number = ++askedCount, aborter = new AbortController();
  const timer = setTimeout(() => aborter.abort(), REQUEST_LIMIT_MS);
  let answer;
  try {
    const post = keys && { method: "POST", body: JSON.stringify(keys) };
    answer = await (await fetch(`api/${action}`, { ...post, signal: aborter.signal })).json();
  } catch {
    answer = keys && { refusal: "That did not get through. Check the Wi-Fi, and try again." };
  }
  clearTimeout(timer);
  if (answer?.refusal) {
    refusal = { text: answer.refusal, until: now() + REFUSAL_MS / 1000 };
  } else if (answer && number > shownCount) {  // and not one that a later answer has overtaken
    shownCount = number;
    if (keys) refusal = null;
    take(answer);
  }
  show();
  return Boolean(answer && !answer.refusal);
}

function take(fresh) {
  const earlier = news;
  [news, newsAt] = [fresh, now()];
  if (earlier.phase === "recording" && news.phase === "waiting") {
    navigator.vibrate?.(300);
    if (nextStop()) showFloor(site.floors[nextStop().floor]);
  }
  if (earlier.phase === "waiting" && news.phase === "recording") showFloor(site.floors[news.step.floor]);
}

async function poll() {
  await ask("news");
  if (news.outcome?.written && !document.hidden) await end();
  if (!ended) setTimeout(poll, POLL_MS);
}

async function end() {
  ended ||= await ask("end", {});
  show();
}

// Drawing

function redraw() {
  if (!frameIsDue) requestAnimationFrame(draw);
  frameIsDue = true;
}

function mark(stop, colour, alpha, radius) {
  if (stop.at) {
    disc(view.px(stop.at[0]), view.py(stop.at[1]), radius);
  } else {
    const { outline } = floor.zones.find(zone => zone.name === stop.zone);
    trace([...outline, outline[0]]);
  }
  paint(alpha && colour, colour, stop.at ? 2 : 3, alpha);
}

function anchorColour(heard) {
  return heard.problem ? colours.bad : !isFresh(heard) ? colours.faint : heard.rssi_dbm < FAINT_DBM ? colours.warn : colours.good;
}

function draw() {
  frameIsDue = false;
  readColours();
  clear();
  drawFloor(floor);
  for (const stop of news[mode].stops.filter(isInView)) {
    if (stop.at && stop.done < 1) mark(stop, colours.faint, 0, 6);
    if (stop.zone && stop.done) mark(stop, colours.good, 0.25 * stop.done);
  }
  for (const visit of news.visited.filter(each => each.at && isInView(each))) mark(visit, colours.good, 1, 6);
  if (news.phase === "recording") {
    if (isInView(news.step)) mark(news.step, colours.warn, news.step.at ? 0.8 : 0.3, 11);
  } else if (nextStop() && isInView(nextStop())) {
    pen.setLineDash([6, 6]);
    mark(nextStop(), colours.zone, 0.25, 13);
    pen.setLineDash([]);
  }
  const heard = new Map(news.anchors.map(each => [each.id, each]));
  for (const anchor of floor.anchors) drawAnchor(anchor, anchorColour(heard.get(anchor.id)));
  drawNames(floor);
}

// The words and the lists

function say(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

function describeLevel({ age_s, rssi_dbm }) {
  const level = rssi_dbm === null ? "heard" : `${rssi_dbm} dBm`;
  return age_s === undefined ? "not heard" : age_s < FRESH_S ? level : `${level}, ${Math.round(age_s)} s ago`;
}

function task() {
  const { stops } = news[mode], { step } = news, next = nextStop();
  if (news.phase === "recording") {
    const instruction = step.at ? `Stay ${step.where}` : `Move about ${step.where}`;
    return [instruction, `${Math.ceil(step.left_s)} s to go, and ${step.reports} reports so far.`, 1 - step.left_s / step.seconds];
  }
  const doneCount = stops.filter(stop => stop.done === 1).length;
  const detail = `${news.notice ?? ""} ${doneCount} of ${stops.length} ${mode} are done.`;
  const instruction = !stops.length ? "Tap the spot where you stand"
    : !next ? `All ${mode} are done. Tap Finish.`
    : next.at ? "Go to the blue ring, and tap it" : `Go to ${next.zone}, and tap it`;
  return [instruction, detail, doneCount / (stops.length || 1)];
}

function showTask() {
  const [instruction, detail, share] = task(), refused = now() < refusal?.until, recording = news.phase === "recording";
  say("instruction", instruction);
  say("detail", refused ? refusal.text : detail);
  $("detail").classList.toggle("refusal", refused);
  $("progress").value = share;
  $("task").classList.toggle("recording", recording);
  $("undo").disabled = !news.step;
  $("stop").disabled = !recording;
  Object.assign($("finish"), { disabled: recording || !news.visited.length, className: nextStop() ? "" : "main" });
  $("modes").hidden = !news.rooms.stops.length;
  for (const each of ["rooms", "spots"]) $(each).setAttribute("aria-pressed", each === mode);
}

function showLists() {
  $("room-panel").hidden = mode !== "rooms";
  fill($("room-list"), news.rooms.stops.map(stop => [
    stop.zone,
    [stop.done === 1 ? "done" : stop.done ? `${Math.round(100 * stop.done)} %` : "to do", site.floors[stop.floor].name].filter(Boolean).join(" \u00b7 "),
    stop.done === 1 ? colours.good : stop.done ? colours.warn : colours.faint,
    stop.zone,
  ]), nextStop()?.zone ?? null);
  const loudness = each => each.problem ? 0 : isFresh(each) ? each.rssi_dbm ?? -128 : -200;
  const anchors = news.anchors.length > MAX_ANCHORS ? [...news.anchors].sort((a, b) => loudness(b) - loudness(a)) : news.anchors;
  fill($("anchors"), anchors.slice(0, MAX_ANCHORS).map(each => [each.id, each.problem ?? describeLevel(each), anchorColour(each)]));
  say("more-anchors", anchors.length > MAX_ANCHORS ? `and ${anchors.length - MAX_ANCHORS} fainter ones` : "");
}

// The rows keep their order, as they must not move under a finger. Of very many, the loudest are shown.
function showPicker() {
  const wanted = $("search").value.toLowerCase();
  const found = news.tags.filter(tag => `${tag.name}\n${tag.label}`.toLowerCase().includes(wanted));
  const loudest = new Set([...found].sort((a, b) => (b.rssi_dbm ?? -200) - (a.rssi_dbm ?? -200)).slice(0, MAX_TAGS));
  fill($("tags"), found.filter(tag => loudest.has(tag)).map(tag => [
    tag.label,
    tag.anchor ? `${describeLevel(tag)} at ${tag.anchor}` : "not heard",
    isFresh(tag) ? colours.good : colours.faint,
    tag.name,
  ]));
  say("more-tags", !found.length ? "No such tag has been heard yet." : found.length > MAX_TAGS ? `and ${found.length - MAX_TAGS} fainter ones` : "");
  $("picker").hidden = Boolean(news.tag);
  $("tag").hidden = !news.tag;
  $("tag").disabled = news.phase !== "waiting";
  say("tag", news.tag ?? "");
}

function showResult() {
  const { outcome } = news, element = (kind, textContent) => Object.assign(document.createElement(kind), { textContent });
  $("result").hidden = !["learning", "learnt"].includes(news.phase);
  $("figures").hidden = !outcome;
  $("choices").hidden = !outcome || Boolean(outcome.written) || ended;
  say("verdict", !outcome ? "Learning\u2026" : outcome.written ? "The site is improved" : "Nothing was gained");
  say("advice", news.phase === "learning" ? news.notice : !outcome ? "" : `${outcome.advice}${ended ? " The survey has ended." : ""}`);
  $("figure-rows").replaceChildren(...(outcome?.figures ?? []).map(([heading, before, after]) => {
    const row = document.createElement("tr");
    row.append(element("th", heading), element("td", before), element("td", after));
    return row;
  }));
  $("findings").replaceChildren(...(outcome?.findings ?? []).map(finding => element("p", finding)));
}

function show() {
  readColours();
  showTask();
  showLists();
  showPicker();
  showResult();
  const trouble = ended ? "" : now() - newsAt > SILENCE_S ? "No answer from blepos survey. Either it has ended, or the phone is out of the Wi-Fi's reach."
    : news.trouble ? `No reports come, as ${news.trouble}.` : "";
  $("trouble").hidden = !trouble;
  say("trouble", trouble);
  redraw();
}

function onRow(listId, action) {
  $(listId).onclick = event => {
    const name = event.target.closest("li")?.dataset.key;
    if (name) ask(action, { name });
  };
}

document.title = `${site.name} \u00b7 blepos survey`;
say("name", site.name);
onRow("tags", "tag");
onRow("room-list", "zone");
for (const each of ["rooms", "spots"]) $(each).onclick = () => { mode = each; show(); };
for (const action of ["stop", "finish", "resume"]) $(action).onclick = () => ask(action, {});
$("tag").onclick = () => ask("tag", { name: null });
$("undo").onclick = event => event.detail > 1 || ask("undo", { number: news.step.number });  // a doubled tap is one
$("end").onclick = end;
$("fit").onclick = () => view.fit();
$("search").oninput = showPicker;
showFloor(site.floors[(news.phase === "recording" ? news.step : nextStop())?.floor ?? 0]);
show();
poll();
