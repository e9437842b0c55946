// What the page knows of the tags, and their dots on the floor.

import { colours } from "./painter.js";
import { byName, duration, joined, plain } from "./words.js";

const TRAIL_S = 8, TRAIL_STEP_S = 0.25, SHOWN_AGE_S = 5;
const MAX_DETAILED = 60;  // with more tags in sight, only the chosen one and a few matches have a label, trail and circle
const PALETTE = ["#2f7ed8", "#e0662b", "#1f9e6e", "#b04fc4", "#d6336c", "#0f9bb0", "#9a8412", "#6d5fe0"];

export const now = () => performance.now() / 1000;

class Tag {
  constructor(name, colour) {
    Object.assign(this, { name, ownColour: colour, trail: [], at: null });
  }

  get isPlaced() { return this.at !== null; }
  get age() { return now() - this.at; }
  get colour() { return this.isHere ? this.ownColour : colours.faint; }

  // Its age is no measure of this, as a tag may speak once a minute.
  judge(site, isCurrent) {
    this.isHere = isCurrent && this.isPlaced && (this.present === "unstated" ? this.age < site.absent_after_s : this.present === true);
  }

  // Always on two lines, so that a row keeps its height as its tag moves.
  get detail() {
    if (!this.isPlaced) return "not heard yet";
    const place = `${this.x.toFixed(1)}, ${this.y.toFixed(1)} \u00b1${this.accuracy.toFixed(1)} m`;
    if (!this.isHere) return `${joined([`last seen ${duration(this.age)} ago`, this.lastZone])}\n${joined([this.level, place])}`;
    const where = joined([this.inside ? this.zone ?? "in no zone" : "outside", this.level]);
    return `${where}\n${joined([place, this.followed ? `${duration(this.age)} ago` : "present"])}`;
  }
}

export class Tags {
  constructor() {
    this.byName = new Map();
    this.sorted = [];
    this.edition = "";
    this.version = -1;
  }

  // askedAt: when the news was asked for. Its ages count from then, so a page that stalled shows nothing as too new.
  take(news, site, askedAt) {
    const earlier = this.byName;
    let mustSort = news.edition !== this.edition;
    if (mustSort) this.byName = new Map();
    for (const { age, label, ...row } of news.tags) {
      const tag = earlier.get(row.name) ?? new Tag(row.name, PALETTE[this.byName.size % PALETTE.length]);
      const title = label ?? (Object.hasOwn(site.labels, row.name) ? site.labels[row.name] : row.name);
      mustSort ||= tag.label !== title;
      if (tag.level !== row.level) tag.trail = [];
      const words = [row.name, title, row.zone ?? row.lastZone, row.level].filter(Boolean).join("\n");
      if (words !== tag.words) Object.assign(tag, { words, plainWords: plain(words) });
      Object.assign(tag, row, { label: title, at: age === undefined ? null : askedAt - age });
      tag.trail = tag.trail.filter(point => tag.at - point.at < TRAIL_S);
      if (tag.isPlaced && !(tag.at - tag.trail.at(-1)?.at < TRAIL_STEP_S)) tag.trail.push({ at: tag.at, x: tag.x, y: tag.y });
      this.byName.set(row.name, tag);
    }
    if (mustSort) this.sorted = [...this.byName.values()].sort((a, b) => byName(a.label, b.label) || byName(a.name, b.name));
    Object.assign(this, { edition: news.edition, version: news.version });
  }
}

// Draws the tags that are on a floor, but for the chosen one's dot. Returns those that should have a label.
// matches: those that a search has found, as a set; or null.
export function drawTags({ pen, trace, disc, paint }, view, tags, chosen, matches) {
  const inSight = tags.filter(tag => view.shows(tag.x, tag.y, 50)).sort((a, b) => a.isHere - b.isHere);
  const wanted = matches ? inSight.filter(tag => matches.has(tag)) : inSight;
  const named = wanted.length <= MAX_DETAILED ? wanted.filter(tag => tag !== chosen).reverse() : [];
  for (const tag of inSight.includes(chosen) ? [...named, chosen] : named) {
    if (!tag.isHere && tag !== chosen) continue;
    pen.globalAlpha = 0.5;
    disc(view.px(tag.x), view.py(tag.y), Math.min(tag.accuracy * view.scale, 1e4));
    paint(tag.colour, tag.colour, 1, 0.2);
    trace([...tag.isHere ? tag.trail : [], tag].map(point => [point.x, point.y]));
    paint(null, tag.colour, 2.5);
  }
  const radius = inSight.length > MAX_DETAILED ? 3.5 : 6;
  pen.globalAlpha = matches ? 0.25 : 1;
  for (const tag of inSight) drawDot({ disc, paint }, view, tag, radius);
  pen.globalAlpha = 1;
  for (const tag of matches ? wanted : []) {
    disc(view.px(tag.x), view.py(tag.y), radius + 4);
    paint(colours.floor, colours.match, 3);
    drawDot({ disc, paint }, view, tag, radius);
  }
  return named;
}

// A hollow dot is outside.
export function drawDot({ disc, paint }, view, { x, y, colour, inside }, radius, rim = null) {
  disc(view.px(x), view.py(y), radius);
  paint(inside ? colour : colours.floor, rim ?? (!inside && colour), 2.5);
}

export const labelOf = tag => tag.age > SHOWN_AGE_S && (tag.followed || !tag.isHere) ? `${tag.label}, ${duration(tag.age)} ago` : tag.label;
