// Writes the bundle into the Python package. With --check, fails if the one that is there differs.

import { build } from "esbuild";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";

const here = fileURLToPath(new URL(".", import.meta.url));
const outdir = join(here, "../src/proflens/reporters/html");

const { outputFiles, metafile } = await build({
  absWorkingDir: here,
  entryPoints: [
    { in: "src/main.tsx", out: "report" },
    { in: "src/styles/index.css", out: "report" },
  ],
  outdir,
  // The flame graph's own styles know no dark theme.
  plugins: [
    {
      name: "own-styles",
      setup: (build) => build.onLoad({ filter: /d3-flamegraph\.css$/ }, () => ({ contents: "" })),
    },
  ],
  bundle: true,
  minify: true,
  format: "iife",
  target: ["chrome111", "firefox115", "safari16.4"],
  legalComments: "none",
  metafile: true,
  write: false,
});

function licenses() {
  const inputs = Object.values(metafile.outputs).flatMap((output) => Object.keys(output.inputs));
  const names = new Set(inputs.map((path) => path.match(/node_modules\/((?:@[^/]+\/)?[^/]+)/)?.[1]));
  const sections = [...names]
    .filter(Boolean)
    .sort()
    .map((name) => {
      const folder = join(here, "node_modules", name);
      const { version } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
      const file = readdirSync(folder).find((entry) => /^licen[cs]e/i.test(entry));
      return `=== ${name} ${version} ===\n\n${readFileSync(join(folder, file), "utf8").trim()}\n`;
    });
  return ["The HTML report includes the following software.\n", ...sections].join("\n").replaceAll("\r", "");
}

for (const { path, text } of outputFiles) {
  // The page holds these inline, and must be ASCII.
  const unsafe = text.match(/<\/(script|style)|<!--|[^\0-\x7f]/i);
  if (unsafe) throw new Error(`${basename(path)} cannot be put inline: it holds ${unsafe[0]}`);
}

for (const { path, text } of [...outputFiles, { path: join(outdir, "LICENSES.txt"), text: licenses() }]) {
  if (!process.argv.includes("--check")) writeFileSync(path, text);
  else if (!existsSync(path) || readFileSync(path, "utf8") !== text) {
    console.error(`${basename(path)} differs from its source: run \`npm run build\` in web/, and commit it`);
    process.exitCode = 1;
  }
}
