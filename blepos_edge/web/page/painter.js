// Drawing a floor and its anchors on a canvas. Names reach it only through fillText, so they stay text.

const FONT = "12px system-ui, sans-serif";
const COLOURS = ["floor", "ink", "faint", "line", "zone", "good", "warn", "bad"];

// The colours of the style sheet, which follow the device's light or dark mode.
export const colours = {};

export function readColours() {
  const style = getComputedStyle(document.body);
  for (const name of COLOURS) colours[name] = style.getPropertyValue(`--${name}`);
}

// Adds a button to `group` for each of several floors, and returns the function that puts one in view.
export function floorChooser(site, group, onShow, onPlanLoaded) {
  function show(floor) {
    for (const each of site.floors) each.button?.setAttribute("aria-pressed", each === floor);
    if (floor.plan) floor.image ??= Object.assign(new Image(), { onload: onPlanLoaded, src: `plan/${site.floors.indexOf(floor)}` });
    onShow(floor);
  }
  for (const each of site.floors.length > 1 ? site.floors : []) {
    each.button = Object.assign(document.createElement("button"), { textContent: each.name, onclick: () => show(each) });
    group.prepend(each.button);  // so that the lowest is at the bottom
  }
  return show;
}

export function painterOf(view) {
  const pen = view.canvas.getContext("2d");

  function clear() {
    pen.setTransform(view.density, 0, 0, view.density, 0, 0);
    pen.clearRect(0, 0, view.width, view.height);
    Object.assign(pen, { font: FONT, lineJoin: "round", lineCap: "round" });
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

  function drawFloor(floor) {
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
  function drawAnchor({ id, at, facing, flat }, colour) {
    const x = view.px(at[0]), y = view.py(at[1]);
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

  return { pen, clear, trace, disc, paint, write, drawFloor, drawAnchor };
}
