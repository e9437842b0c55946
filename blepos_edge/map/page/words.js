// How names are compared, and how times are put.

// As people count: tag2 comes before tag10.
export const byName = new Intl.Collator(undefined, { numeric: true, sensitivity: "base" }).compare;

// What a search compares: without case, accents, spaces, dashes and the like.
export const plain = text => text.normalize("NFKD").toLowerCase().replace(/[\p{M}\p{Z}\p{Pd}_:.,'\u2019/]/gu, "");

export const counted = (count, thing) => `${count} ${thing}${count === 1 ? "" : "s"}`;

export const joined = parts => parts.filter(Boolean).join(" \u00b7 ");

export function duration(seconds) {
  if (seconds < 90) return `${seconds.toFixed(seconds < 3 ? 1 : 0)} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${(seconds / 3600).toFixed(1)} h` : `${(seconds / 86400).toFixed(1)} days`;
}

export const moment = time => new Date(time * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
