// Drawing a floor and its anchors on a canvas. Names reach it only through fillText, so they stay text.

import { Labels } from "./labels.js";
import { loadPlan } from "./plan.js";

const FONT = "12px system-ui, sans-serif";
const AREA_PER_NAMED_ANCHOR_PX2 = 10000;  // with less of the canvas for each in sight, only those that stand out are named
const COLOURS = ["floor", "ink", "faint", "line", "zone", "zone-ink", "match", "good", "warn", "bad"];

// The colours of the style sheet, which follow the device's light or dark mode.
export const colours = {};

export function readColours() {
  const style = getComputedStyle(document.body);
  for (const name of COLOURS) colours[name] = style.getPropertyValue(`--${name}`);
}

// Gives `group` a button for each of several floors, and returns the function that puts one in view.
export function floorChooser(site, group, onShow, onPlanLoaded) {
  function show(floor) {
    for (const each of site.floors) each.button?.setAttribute("aria-pressed", each === floor);
    if (floor.plan && !floor.picture) loadPlan(floor, `plan/${site.floors.indexOf(floor)}?${site.version}`, onPlanLoaded);
    onShow(floor);
  }
  group.replaceChildren();
  for (const each of site.floors.length > 1 ? site.floors : []) {
    each.button = Object.assign(document.createElement("button"), { textContent: each.name, onclick: () => show(each) });
    group.prepend(each.button);  // so that the lowest is at the bottom
  }
  return show;
}

export function painterOf(view) {
  const pen = view.canvas.getContext("2d");
  const labels = new Labels(view, pen);
  const backdrop = document.createElement("canvas");  // the floor as it was last drawn, which seldom changes
  let backdropOf = [];

  function clear() {
    pen.setTransform(view.density, 0, 0, view.density, 0, 0);
    pen.clearRect(0, 0, view.width, view.height);
    Object.assign(pen, { font: FONT, lineJoin: "round", lineCap: "round", globalAlpha: 1 });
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

  const gridStep = () => [0.1, 0.5, 1, 5, 10, 50, 100, 500].find(metres => metres * view.scale > 28) ?? 1000;

  // It comes first in a frame.
  function drawFloor(floor) {
    const key = [floor, floor.picture?.canvas, colours.floor, ...view.key];
    if (key.every((part, index) => part === backdropOf[index])) {
      pen.drawImage(backdrop, 0, 0, view.canvas.width / view.density, view.canvas.height / view.density);
    } else if (view.canvas.width && view.canvas.height) {
      drawFloorAfresh(floor);
      Object.assign(backdrop, { width: view.canvas.width, height: view.canvas.height }).getContext("2d").drawImage(view.canvas, 0, 0);
      backdropOf = key;
    }
  }

  function drawFloorAfresh(floor) {
    const plan = floor.picture?.canvas, step = gridStep();
    trace([...floor.outline, floor.outline[0]]);
    paint(colours.floor);
    if (plan) {
      const [[left, bottom], [right, top]] = floor.plan;
      pen.imageSmoothingQuality = "medium";
      pen.globalAlpha = matchMedia("(prefers-color-scheme: dark)").matches ? 0.8 : 1;
      pen.drawImage(plan, view.px(left), view.py(top), (right - left) * view.scale, (top - bottom) * view.scale);
      pen.globalAlpha = 1;
    } else {
      const [left, top] = view.metres(0, 0), [right, bottom] = view.metres(view.width, view.height);
      pen.save();
      pen.clip();
      pen.beginPath();
      for (let x = Math.ceil(left / step) * step; x < right; x += step) pen.rect(view.px(x), 0, 1, view.height);
      for (let y = Math.ceil(bottom / step) * step; y < top; y += step) pen.rect(0, view.py(y), view.width, 1);
      paint(colours.line, null, 0, 0.6);
      pen.restore();
    }
    for (const { outline } of floor.zones) {
      trace([...outline, outline[0]]);
      paint(colours.zone, colours.zone, 1, 0.08);
    }
    for (const wall of floor.walls) {
      trace(wall);
      paint(null, colours.faint, 2.5);
    }
    trace([...floor.outline, floor.outline[0]]);
    paint(null, plan ? colours.faint : colours.ink, 2);
    pen.beginPath();
    pen.rect(14, view.height - 16, step * view.scale, 3);
    paint(colours.faint);
  }

  // A fan shows where an anchor on a wall faces. One that faces the floor has a ring, with a tick where its up points.
  function drawAnchor({ at, facing, flat }, colour) {
    const x = view.px(at[0]), y = view.py(at[1]);
    if (!view.shows(...at, 30)) return;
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
    const size = view.scale > 10 ? 6 : 4;
    pen.rect(x - size, y - size, 2 * size, 2 * size);
    paint(colour, colours.floor, 2);
  }

  // The names of the zones and the anchors, over all that has been drawn. More can follow through `labels`.
  // urgent: a function that writes the labels which come before the anchors'.
  function drawNames(floor, standsOut = () => false, urgent = () => {}) {
    labels.begin(colours.floor);
    labels.at(`${gridStep()} m`, 14, view.height - 34, colours.faint);
    labels.inZones(floor, colours["zone-ink"]);
    urgent();
    const inSight = floor.anchors.filter(anchor => view.shows(...anchor.at));
    const named = inSight.filter(anchor => inSight.length * AREA_PER_NAMED_ANCHOR_PX2 <= view.width * view.height || standsOut(anchor));
    for (const { id, at, facing, flat } of named.sort((a, b) => standsOut(b) - standsOut(a))) {
      labels.beside(id, view.px(at[0]), view.py(at[1]), colours.ink, facing && !flat ? [-facing[0], facing[1]] : [0, 1]);
    }
  }

  return { pen, labels, clear, trace, disc, paint, drawFloor, drawAnchor, drawNames };
}
