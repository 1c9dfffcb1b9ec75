//! The Markdown that is drawn from stored results.
//!
//! A page marks a block with a line `<!-- bench NAME -->` before it and `<!-- end -->` after it.
//! `NAME` is `goals` or a benchmark. The block of a benchmark that has no result is left as it is.

use std::io;

use super::super::table::Markdown;
use super::super::{BENCHMARKS, unexpected};
use super::{Stored, goals};

const START: &str = "<!-- bench ";
const START_END: &str = " -->\n";
const END: &str = "<!-- end -->";

/// Every table.
pub fn index(results: &[Stored]) -> io::Result<String> {
    let mut text =
        "# Results\n\n`cargo xtask bench --output` wrote this folder from its JSON files.\n\n"
            .to_owned();
    text += &goals::table(results, "")?;
    for result @ Stored { benchmark, tables, .. } in results {
        text += &format!("\n## {benchmark}\n\n{} [Plot]({benchmark}.svg).\n", origin(result));
        for table in tables {
            text += &format!("\n{}", Markdown(&table.title, &table.unit, &table.rows));
        }
    }
    Ok(text)
}

/// `folder` is the path from the page to the results.
pub fn rewritten(page: &str, folder: &str, results: &[Stored]) -> io::Result<String> {
    let (mut text, mut rest) = (String::new(), page);
    while let Some((before, marked)) = rest.split_once(START) {
        let block = marked.split_once(START_END).and_then(|(name, rest)| {
            let is_known = name == "goals" || BENCHMARKS.iter().any(|it| it.name == name);
            Some((name, rest.split_once(END).filter(|it| is_known && !it.0.contains(START))?))
        });
        let first_line = marked.lines().next().unwrap_or_default();
        let (name, (old, after)) =
            block.ok_or_else(|| unexpected("a benchmark's block with an end", first_line))?;
        let new = match results.iter().find(|it| it.benchmark == name) {
            Some(result) => format!(
                "![The ratios of `bench {name}`]({folder}/{name}.svg)\n\n\
                 {} [Tables]({folder}/README.md#{name}).\n",
                origin(result)
            ),
            None if name == "goals" => {
                let table = goals::table(results, &format!("{folder}/README.md"))?;
                format!("{table}\n![The worst case of each goal]({folder}/goals.svg)\n")
            }
            None => old.into(),
        };
        text.extend([before, START, name, START_END, &new, END]);
        rest = after;
    }
    Ok(text + rest)
}

fn origin(Stored { benchmark, machine, quick, .. }: &Stored) -> String {
    let quick = if *quick { " --quick" } else { "" };
    let keyless = if machine.without_keys { " --without-keys" } else { "" };
    format!("`bench {benchmark}{quick}{keyless}` on {machine}.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_needs_a_known_name_and_an_end_of_its_own() {
        let block = "<!-- bench keys -->\nold\n<!-- end -->\n";
        assert_eq!(rewritten(block, "out", &[]).unwrap(), block);
        let endless = block.replace(END, "");
        for page in [block.replace("keys", "locks"), endless.clone() + block, endless] {
            assert!(rewritten(&page, "out", &[]).is_err(), "{page}");
        }
    }
}
