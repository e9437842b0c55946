// Placing text on the canvas so that no two labels overlap. One that finds no room is left out, until a closer zoom.

const LINE_PX = 15, PAD_PX = 2, GAP_PX = 9, MARK_PX = 7;
const MAX_LINES = 3, LEAST_LETTERS = 3, MAX_LABEL_PX = 180;
const TRIED_SHARES = [0.5, 0.35, 0.65, 0.2, 0.8, 0.08, 0.92];  // of a zone's box, for the middle of its name
const SIDES = [[0, -1], [0, 1], [1, 0], [-1, 0], [1, -1], [-1, -1], [1, 1], [-1, 1]];

// A box is [left, top, right, bottom] in pixels.
const boxAround = (x, y, width, height) => [x - width / 2, y - height / 2, x + width / 2, y + height / 2];
const overlap = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];

export class Labels {
  constructor(view, pen) {
    Object.assign(this, { view, pen, taken: [], zoneNames: [], zoneNamesOf: [] });
  }

  // At the start of each frame. What lies over the canvas, such as a button, is kept clear.
  begin(backing) {
    const own = this.view.canvas.getBoundingClientRect();
    const covers = [...this.view.canvas.parentElement.children].filter(each => each !== this.view.canvas);
    this.backing = backing;
    this.taken = covers.map(each => each.getBoundingClientRect()).filter(box => box.width && box.height)
      .map(box => [box.left - own.left, box.top - own.top, box.right - own.left, box.bottom - own.top]);
  }

  // With its top left there.
  at(text, left, top, colour) {
    const box = [left, top, left + this.width(text), top + LINE_PX];
    if (this.isFree(box)) this.write([text], box, colour);
  }

  // Beside a mark, on the first side that has room. `side` is a direction on the screen to try first.
  beside(text, x, y, colour, side = SIDES[0]) {
    this.taken.push(boxAround(x, y, 2 * MARK_PX, 2 * MARK_PX));
    const line = this.shortened(text, MAX_LABEL_PX), width = this.width(line);
    const box = [side.map(Math.round), ...SIDES]
      .map(([dx, dy]) => boxAround(x + dx * (GAP_PX + width / 2), y + dy * (GAP_PX + LINE_PX / 2), width, LINE_PX))
      .find(each => this.isFree(each));
    if (box) this.write([line], box, colour);
  }

  // Each name wholly inside its zone. The search is made again only when the view has changed.
  inZones(floor, colour) {
    const key = [floor, ...this.view.key, this.taken.join()];
    if (key.some((part, index) => part !== this.zoneNamesOf[index])) {
      this.zoneNamesOf = key;
      this.zoneNames = this.searchZones(floor);
    }
    for (const { lines, box } of this.zoneNames) this.write(lines, box, colour);
  }

  searchZones(floor) {
    const { view } = this;
    const marks = floor.anchors.map(({ at }) => boxAround(view.px(at[0]), view.py(at[1]), 2 * MARK_PX, 2 * MARK_PX));
    const blocked = [...this.taken], found = [];
    const zones = floor.zones.map(({ name, outline }) => {
      const corners = outline.map(([x, y]) => [view.px(x), view.py(y)]);
      const xs = corners.map(corner => corner[0]), ys = corners.map(corner => corner[1]);
      const seen = [Math.max(Math.min(...xs), 0), Math.max(Math.min(...ys), 0), Math.min(Math.max(...xs), view.width), Math.min(Math.max(...ys), view.height)];
      return { name, corners, seen, width: seen[2] - seen[0], height: seen[3] - seen[1] };
    }).filter(zone => zone.width > LINE_PX && zone.height > LINE_PX);
    for (const zone of zones.sort((a, b) => a.width * a.height - b.width * b.height)) {
      const near = boxes => boxes.filter(box => overlap(box, zone.seen));
      const placed = this.fit(zone, near([...blocked, ...marks])) ?? this.fit(zone, near(blocked));
      if (placed) {
        found.push(placed);
        blocked.push(placed.box);
      }
    }
    return found;
  }

  fit({ name, corners, seen, width, height }, blocked) {
    for (const lines of this.spellings(name, width - 2, Math.floor((height - 2) / LINE_PX))) {
      const size = [Math.max(...lines.map(line => this.width(line))), lines.length * LINE_PX];
      for (const down of TRIED_SHARES) {
        for (const across of TRIED_SHARES) {
          const x = seen[0] + size[0] / 2 + across * (width - size[0]), y = seen[1] + size[1] / 2 + down * (height - size[1]);
          const box = boxAround(x, y, ...size);
          if (!blocked.some(other => overlap(box, other)) && holds(corners, box)) return { lines, box };
        }
      }
    }
    return null;
  }

  // Ways to write a name, the best first: whole, on ever narrower lines; and then shortened.
  * spellings(name, mostPx, mostLines) {
    const widths = [1, 0.75, 0.55, 0.4].map(share => share * Math.min(mostPx, this.width(name)));
    for (const width of widths) {
      const lines = this.wrapped(name, width);
      if (lines.length <= Math.min(mostLines, MAX_LINES) && lines.every(line => this.width(line) <= mostPx)) yield lines;
    }
    for (const line of widths.map(width => this.shortened(name, width))) {
      if (line.length > LEAST_LETTERS) yield [line];
    }
  }

  wrapped(text, width) {
    const lines = [""];
    for (const word of text.match(/[^ _-]+[ _-]*|[ _-]+/g)) {
      if (lines.at(-1) && this.width((lines.at(-1) + word).trim()) > width) lines.push("");
      lines[lines.length - 1] += word;
    }
    return lines.map(line => line.trim());
  }

  // The middle goes, since names often differ only at their ends.
  shortened(text, width) {
    const letters = [...text];
    let line = text;
    for (let kept = Math.floor(letters.length * width / this.width(text)); kept >= 0 && this.width(line) > width; kept--) {
      line = `${letters.slice(0, Math.ceil(kept / 2)).join("")}\u2026${letters.slice(letters.length - Math.floor(kept / 2)).join("")}`;
    }
    return line;
  }

  width(text) { return this.pen.measureText(text).width + 2 * PAD_PX; }

  isFree(box) {
    return box[0] >= 0 && box[1] >= 0 && box[2] <= this.view.width && box[3] <= this.view.height && !this.taken.some(other => overlap(box, other));
  }

  write(lines, box, colour) {
    const { pen } = this, [left, top, right, bottom] = box;
    this.taken.push(box);
    Object.assign(pen, { fillStyle: this.backing, globalAlpha: 0.85 }).fillRect(left, top, right - left, bottom - top);
    Object.assign(pen, { fillStyle: colour, globalAlpha: 1, textAlign: "center", textBaseline: "middle" });
    lines.forEach((line, row) => pen.fillText(line, (left + right) / 2, top + (row + 0.5) * LINE_PX + 0.5));
  }
}

// Whether a polygon holds a box: its middle is inside, and no edge passes through it.
function holds(corners, [left, top, right, bottom]) {
  const x = (left + right) / 2, y = (top + bottom) / 2;
  let inside = false;
  for (let index = 0; index < corners.length; index++) {
    const [ax, ay] = corners[index], [bx, by] = corners[(index + 1) % corners.length];
    if ((ay > y) !== (by > y) && x < ax + (y - ay) * (bx - ax) / (by - ay)) inside = !inside;
    const offLine = Math.abs((bx - ax) * (y - ay) - (by - ay) * (x - ax));
    const reach = (Math.abs(bx - ax) * (bottom - top) + Math.abs(by - ay) * (right - left)) / 2;
    const edgeBox = [Math.min(ax, bx), Math.min(ay, by), Math.max(ax, bx), Math.max(ay, by)];
    if (offLine < reach && overlap(edgeBox, [left, top, right, bottom])) return false;
  }
  return inside;
}
