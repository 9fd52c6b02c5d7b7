// The terminal's constants and words, which come with the data: see proflens.reporters.html.rules.

export type Unit = [name: string, factor: number, least: number];

export interface Rules {
  times: Unit[];
  sizes: Unit[];
  counts: Unit[];
  /** A figure has a decimal for each of these that it is below. */
  decimals: number[];
  wholeShare: number;
  fewSamples: number;
  /** In the sentences, `{}` stands for a name or a list. */
  selectors: {
    forms: string;
    noMatch: string;
    near: string;
    noneNear: string;
    mostNear: number;
    leastLikeness: number;
    mostClasses: number;
  };
}

/** Filled before anything is drawn. */
export const rules = {} as Rules;
