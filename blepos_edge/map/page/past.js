// Looking back: a tag's path with a time slider, a heat map, and the time spent by zone.

import { colours } from "./painter.js";
import { drawDot } from "./tags.js";
import { byName, duration, joined, moment } from "./words.js";

const JOINED_S = 0.2;  // stays that are further apart than this have a gap between them, in which the tag was not heard
const TAIL_S = 120, LEAST_STEP_PX = 2;
const HEAT = ["#fde68a", "#fbbf24", "#f97316", "#dc2626", "#7f1d1d"];

const $ = id => document.getElementById(id);
const element = (kind, textContent) => Object.assign(document.createElement(kind), { textContent });

export class Past {
  // host: { clock, redraw, goTo }. `clock` gives the daemon's time, and `goTo` puts a floor in view by its name.
  constructor(host) {
    Object.assign(this, { host, isOpen: false, kind: "path", tag: null, path: null, totals: null, askedCount: 0 });
    for (const kind of ["path", "heat"]) $(`show-${kind}`).onclick = () => this.show(kind);
    $("span").onchange = $("from").onchange = $("to").onchange = () => this.load();
    $("slider").oninput = () => this.slide();
  }

  open(isOpen) {
    this.isOpen = isOpen;
    $("past").hidden = !isOpen;
    $("history").setAttribute("aria-pressed", isOpen);
    if (isOpen) $("past").scrollIntoView();
    this.load();
  }

  choose(tag) {
    this.tag = tag;
    this.load();
  }

  show(kind) {
    this.kind = kind;
    for (const each of ["path", "heat"]) $(`show-${each}`).setAttribute("aria-pressed", each === kind);
    this.load();
  }

  // In Unix seconds. A preset also fills in the two fields, as a start for a span of one's own.
  span() {
    const length = Number($("span").value), end = this.host.clock();
    $("ends").hidden = Boolean(length);
    if (!length) return ["from", "to"].map(id => new Date($(id).value).getTime() / 1000);
    const local = time => new Date(time * 1000 - new Date(time * 1000).getTimezoneOffset() * 60000).toISOString().slice(0, 16);
    [$("from").value, $("to").value] = [local(end - length), local(end + 60)];
    return [end - length, end];
  }

  async load() {
    const number = ++this.askedCount;
    Object.assign(this, { path: null, totals: null });
    this.tell("Loading\u2026");
    if (!this.isOpen) return;
    const [from, to] = this.span(), query = new URLSearchParams({ from, to, ...this.tag && { tag: this.tag.name } });
    if (!(from <= to)) return this.tell("Give a start, and an end after it.");
    for (const kind of ["positions", "events", "zones"]) $(`export-${kind}`).href = `history/${kind}.csv?${query}`;
    try {
      const wantsPath = this.kind === "path" && this.tag;
      const [totals, path] = await Promise.all([ask(`history/totals?${query}`), wantsPath ? ask(`history/path?${query}`) : null]);
      if (number === this.askedCount) this.take(totals, path);
    } catch (error) {
      if (number === this.askedCount) this.tell(error.message);
    }
  }

  take(totals, path) {
    Object.assign(this, { totals, path: path?.start.length ? path : null });
    this.most = totals.heat.reduce((most, { cells }) => cells.reduce((own, cell) => Math.max(own, cell[2]), most), 0);
    const whose = this.tag?.label ?? "all tags";
    if (!totals.zones.length) return this.tell(`Nothing is recorded of ${whose} in this span.`);
    if (this.kind === "heat") return this.tell(`Where the time of ${whose} went. The darkest squares have up to ${duration(this.most)}.`);
    this.tell(this.path ? `The path of ${whose}. The slider moves along it.` : "Choose a tag below to see its path.");
    if (this.path) {
      Object.assign($("slider"), { min: Math.floor(path.start[0]), max: Math.ceil(path.end.at(-1)), value: Math.ceil(path.end.at(-1)) });
      this.slide();
    }
  }

  tell(note) {
    $("past-note").textContent = note;
    $("timeline").hidden = !this.path;
    const zones = [...this.totals?.zones ?? []].sort((a, b) => b[1] - a[1] || byName(a[0] ?? "", b[0] ?? ""));
    const total = zones.reduce((sum, zone) => sum + zone[1], 0) || 1;
    $("zone-times").replaceChildren(...zones.map(([zone, seconds]) => {
      const row = document.createElement("tr");
      row.append(element("th", zone ?? "in no zone"), element("td", duration(seconds)), element("td", `${Math.round(100 * seconds / total)} %`));
      return row;
    }));
    this.host.redraw();
  }

  slide() {
    const { start, end, zone, level, inside } = this.path;
    this.time = Math.min(Number($("slider").value), end.at(-1));
    this.index = Math.max(start.findLastIndex(each => each <= this.time), 0);
    this.isHeard = this.time <= end[this.index] + 1;
    const where = !this.isHeard ? "not heard" : inside[this.index] ? zone[this.index] : "outside";
    $("moment").textContent = joined([moment(this.time), where, level[this.index]]);
    $("slider").ariaValueText = $("moment").textContent;
    this.host.goTo(level[this.index]);
  }

  // The tag at the slider's moment, if it is on this floor.
  dot(isOnFloor) {
    const { path, index } = this;
    if (!path || !isOnFloor(path.level[index])) return null;
    return { x: path.x[index], y: path.y[index], inside: path.inside[index], colour: this.isHeard ? this.tag.ownColour : colours.faint };
  }

  draw(painter, view, isOnFloor) {
    if (this.kind === "heat" && this.totals) this.drawHeat(painter, view, isOnFloor);
    if (!this.path) return;
    const { start } = this.path, { pen, disc, paint } = painter, dot = this.dot(isOnFloor);
    pen.globalAlpha = start.length > 2000 ? 0.25 : 0.5;
    this.drawPath(painter, view, isOnFloor, 0, start.length, 1);
    pen.globalAlpha = 1;
    this.drawPath(painter, view, isOnFloor, Math.max(start.findLastIndex(each => each < this.time - TAIL_S), 0), this.index + 1, 3);
    if (dot) {
      disc(view.px(dot.x), view.py(dot.y), Math.min(this.path.accuracy[this.index] * view.scale, 1e4));
      paint(dot.colour, dot.colour, 1, 0.1);
      drawDot(painter, view, dot, 8, colours.ink);
    }
  }

  // In short strokes, which are far quicker than one long one, and darken where they cross.
  drawPath({ pen, paint }, view, isOnFloor, first, after, width) {
    const { start, end, x, y, level } = this.path;
    let last = null;
    pen.beginPath();
    for (let index = first; index < after; index++) {
      const point = isOnFloor(level[index]) ? [view.px(x[index]), view.py(y[index])] : null;
      const goesOn = last && point && start[index] - end[index - 1] < JOINED_S;
      if (goesOn && Math.hypot(point[0] - last[0], point[1] - last[1]) < LEAST_STEP_PX) continue;
      if (point && !goesOn) pen.moveTo(...point);
      if (point) pen.lineTo(...point);
      if (point && index % 50 === 0) {
        paint(null, this.tag.ownColour, width);
        pen.beginPath();
        pen.moveTo(...point);
      }
      last = point;
    }
    paint(null, this.tag.ownColour, width);
  }

  // Each shade has four times the time of the one before.
  drawHeat({ pen }, view, isOnFloor) {
    const side = this.totals.cell * view.scale;
    pen.globalAlpha = 0.75;
    for (const { cells } of this.totals.heat.filter(each => isOnFloor(each.level))) {
      for (const [x, y, seconds] of cells) {
        pen.fillStyle = HEAT[Math.max(HEAT.length - 1 - Math.floor(Math.log2(this.most / seconds) / 2), 0) || 0];
        const [left, top] = [view.px(x) - side / 2, view.py(y) - side / 2];
        pen.fillRect(Math.round(left), Math.round(top), Math.round(left + side) - Math.round(left), Math.round(top + side) - Math.round(top));
      }
    }
    pen.globalAlpha = 1;
  }
}

async function ask(address) {
  const answer = await fetch(address).catch(() => null);
  if (answer?.ok) return answer.json();
  const isOurs = answer?.headers.get("Content-Type")?.startsWith("text/plain");
  throw new Error(isOurs ? await answer.text() : "The map's server did not answer. Try again.");
}
