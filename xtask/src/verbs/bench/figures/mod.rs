//! `bench --output`: keeps each benchmark's result as JSON, and draws all else from those files.
//!
//! | File | Holds |
//! | --- | --- |
//! | `NAME.json` | The result |
//! | `NAME.svg`, `goals.svg` | Its plot, and that of the project's goals |
//! | `README.md` | Every table |
//!
//! A page beside the folder and of its name has its marked blocks rewritten too: see [`page`].

mod goals;
mod page;
mod plot;

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::table::{self, Row};
use super::{BENCHMARKS, Machine};

/// Raised when a field changes its meaning or goes away.
const SCHEMA: u64 = 1;
const SIGNIFICANT_DIGITS: usize = 5;

#[derive(Deserialize)]
struct Stored {
    benchmark: String,
    machine: Machine,
    quick: bool,
    tables: Vec<Table>,
}

/// A [`table::Table`] that was read back.
#[derive(Deserialize)]
struct Table {
    title: String,
    unit: String,
    rows: Vec<Row>,
}

pub fn store(
    folder: &Path,
    benchmark: &str,
    (machine, quick): (&Machine, bool),
    tables: &[table::Table],
) -> io::Result<()> {
    // A row on each line keeps the file small, and its changes readable.
    let table = |table: &table::Table| {
        let rows = Vec::from_iter(table.rows.iter().map(short)).join(",\n    ");
        let (title, unit) = (short(&table.title), short(table.unit));
        format!("  {{\"title\":{title},\"unit\":{unit},\"rows\":[\n    {rows}\n  ]}}")
    };
    let (tables, machine) = (Vec::from_iter(tables.iter().map(table)).join(",\n"), short(machine));
    let head = format!("\"schema\":{SCHEMA},\"benchmark\":\"{benchmark}\",\"quick\":{quick}");
    let text = format!("{{{head},\n\"machine\":{machine},\n\"tables\":[\n{tables}\n]}}\n");
    fs::write(folder.join(format!("{benchmark}.json")), text)
}

/// JSON with no more digits than a measurement has.
fn short(value: impl Serialize) -> String {
    fn round(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(round),
            Value::Object(fields) => fields.values_mut().for_each(round),
            Value::Number(number) if number.is_f64() => {
                let digits =
                    format!("{:.*e}", SIGNIFICANT_DIGITS - 1, number.as_f64().unwrap_or(0.0));
                *value = json!(digits.parse::<f64>().ok());
            }
            _ => {}
        }
    }
    let mut value = json!(value);
    round(&mut value);
    value.to_string()
}

pub fn draw(folder: &Path) -> io::Result<()> {
    drawn(folder)?.into_iter().try_for_each(|(path, text)| fs::write(path, text))
}

/// Each file that follows from the JSON in `folder`, and its text.
fn drawn(folder: &Path) -> io::Result<Vec<(PathBuf, String)>> {
    let folder = folder.canonicalize()?;
    let results = load(&folder)?;
    let plot = |it: &Stored| (folder.join(format!("{}.svg", it.benchmark)), plot::of(&it.tables));
    let mut files: Vec<_> = results.iter().map(plot).collect();
    files.push((folder.join("goals.svg"), goals::plot(&results)?));
    files.push((folder.join("README.md"), page::index(&results)?));
    let beside = folder.with_added_extension("md");
    if beside.is_file() {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let text = page::rewritten(&fs::read_to_string(&beside)?, &name, &results)?;
        files.push((beside, text));
    }
    Ok(files)
}

fn load(folder: &Path) -> io::Result<Vec<Stored>> {
    let read = |name: &str| {
        let path = folder.join(format!("{name}.json"));
        let stored = path.exists().then(|| parse(name, &fs::read_to_string(&path)?))?;
        Some(stored.map_err(|cause| io::Error::other(format!("{}: {cause}", path.display()))))
    };
    BENCHMARKS.iter().filter_map(|benchmark| read(benchmark.name)).collect()
}

fn parse(name: &str, text: &str) -> io::Result<Stored> {
    let value: Value = serde_json::from_str(text)?;
    if value["schema"] != SCHEMA || value["benchmark"] != name {
        return Err(io::Error::other(format!("it is not a result of `{name}` in schema {SCHEMA}")));
    }
    Ok(serde_json::from_value(value)?)
}

#[cfg(test)]
mod tests {
    use super::super::table::Target;
    use super::*;

    fn store_keys(folder: &Path, name: &str) {
        let row = |(size, mebibytes): (&str, f64)| {
            let (name, target) = (format!("{size}, {name}"), Some(Target::AtMost(1.1)));
            Row::compared((&name, &[mebibytes]), ("native", &[3.0]), target)
        };
        let rows = [("3 B", 3.0), ("<16 B", 4.0)].map(row).into();
        let table = table::Table { benchmark: "keys", title: "Keys".into(), unit: "MiB", rows };
        store(folder, "keys", (&Machine::describe().unwrap(), false), &[table]).unwrap();
    }

    #[test]
    fn a_result_reaches_its_plot_and_the_marked_blocks_of_the_page() {
        let root = tempfile::tempdir().unwrap();
        let (folder, page) = (root.path().join("out"), root.path().join("out.md"));
        fs::create_dir(&folder).unwrap();
        let block = |name| format!("<!-- bench {name} -->\nold {name}\n<!-- end -->\nkept\n");
        fs::write(&page, ["goals", "keys", "gates"].map(block).concat()).unwrap();
        store_keys(&folder, "redis-mpk");
        draw(&folder).unwrap();

        let read = |path: &Path| fs::read_to_string(path).unwrap();
        assert!(read(&folder.join("keys.json")).contains("\"median\":1.3333,"));
        assert!(read(&folder.join("keys.svg")).contains("&lt;16 B, redis-mpk"));
        let text = read(&page);
        assert!(text.contains("| at most 1.10 | 1.33 | 1.00 | **missed** |"), "{text}");
        assert!(text.contains("(out/keys.svg)") && !text.contains("old keys"));
        assert!(text.contains("old gates") && text.matches("kept").count() == 3);
        draw(&folder).unwrap();
        assert_eq!(read(&page), text);
    }

    #[test]
    fn another_schema_is_refused_and_so_is_a_result_that_lacks_its_goal() {
        let folder = tempfile::tempdir().unwrap();
        let error = || draw(folder.path()).unwrap_err().to_string();
        store_keys(folder.path(), "renamed");
        assert!(error().contains("no row of `keys`"));
        fs::write(folder.path().join("keys.json"), r#"{"schema":2,"benchmark":"keys"}"#).unwrap();
        assert!(error().contains("in schema 1"));
    }

    #[test]
    fn the_manual_agrees_with_its_results() {
        let folder = crate::root().join("docs/performance");
        for (path, text) in drawn(&folder).unwrap() {
            let advice = "run `cargo xtask bench --redraw --output docs/performance`";
            let is_current = fs::read_to_string(&path).is_ok_and(|found| found == text);
            assert!(is_current, "{} is out of date; {advice}", path.display());
        }
        for result in load(&folder).unwrap() {
            assert!(!result.quick, "`{}` is from a quick run", result.benchmark);
        }
    }
}
