// How alike two words are, from 0 to 1, as Python's difflib rates them.

/** The longest run of letters that both have, and so on to its left and its right. */
function shared(a: string, b: string): number {
  let [inA, inB, longest] = [0, 0, 0];
  for (let i = 0; i < a.length; i++)
    for (let j = 0; j < b.length; j++) {
      let length = 0;
      while (i + length < a.length && a[i + length] === b[j + length]) length++;
      if (length > longest) [inA, inB, longest] = [i, j, length];
    }
  if (!longest) return 0;
  return (
    longest +
    shared(a.slice(0, inA), b.slice(0, inB)) +
    shared(a.slice(inA + longest), b.slice(inB + longest))
  );
}

export const likeness = (a: string, b: string) => (2 * shared(a, b)) / (a.length + b.length);
