//! Beside a nested monitor, ring 0 holds the bytes of no privileged instruction.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use harness::{Platform, Run};
use object::{Object, ObjectSection, ObjectSymbol};
use serde_json::{Value, json};

use crate::audit::{audit, refusal};

const PROFILE: &str = r#"
    app = { sources = ["{tests}/programs/sown.c"], calls = ["sower"] }
    component.sower.path = "{tests}/components/sower"
    compartment.field = { components = ["sower"], hardening = ["cfi"] }
"#;

/// With no walls and no nested monitor, nothing is rewritten.
fn plain() -> Run {
    Run::profile(PROFILE, Platform::Qemu)
}

fn nested() -> Run {
    plain().set("machine.monitor=nested").set("compartment.field.isolation=mpk-switched-stack")
}

/// The second bytes of the two-byte sequences in a section, found without the product's scan.
fn short_sequences(image: &Path, section: &str) -> BTreeSet<u8> {
    let bytes = fs::read(image).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let code = file.section_by_name(section).unwrap().data().unwrap();
    let found = code.windows(2).filter(|pair| matches!(pair, [0x0f, 0x22 | 0x23 | 0x30]));
    found.map(|pair| pair[1]).collect()
}

#[test]
fn accidental_sequences_go_and_the_code_computes_the_same() {
    assert_eq!(short_sequences(&plain().build(), ".field.text"), [0x22, 0x23, 0x30].into());
    let expected = plain().finish().assert_status(0).stdout.clone();
    assert_eq!(expected.lines().collect::<BTreeSet<_>>().len(), 19);

    let run = nested();
    let image = run.build();
    for section in [".field.text", ".system.text", ".caisson_gates.text"] {
        assert_eq!(short_sequences(&image, section), [].into(), "{section}");
    }
    assert!(short_sequences(&image, ".app.text").contains(&0x30));
    let first = fs::read(&image).unwrap();
    fs::remove_file(&image).unwrap();
    let again = String::from_utf8(run.verb("build", &[]).stderr).unwrap();
    assert!(again.contains("with more room for patches"), "{again}");
    assert!(first == fs::read(&image).unwrap(), "the patches differ from one link to the next");
    assert_eq!(run.finish().assert_status(0).stdout, expected);
}

#[test]
fn a_real_instruction_fails_the_build_and_so_does_data() {
    let real = [
        "holds instructions with which ring 0 could take over from the monitor",
        "MOV to CR at `write_root`+0x0, in compartment `field`\n",
        "WRMSR at `write_root`+0x3, in compartment `field`\n",
    ];
    let data = ["WRMSR at `read_table`+0x8, in compartment `field`, in what may be data\n"];
    for (flag, expected) in [("app.cflags=-DREAL", &real[..]), ("app.cflags=-DDATA", &data)] {
        let said = refusal(&nested().set(flag), 125);
        assert!(expected.iter().all(|line| said.contains(line)), "{said}");
        plain().set(flag).build();
    }
}

fn of_kind<'a>(audit: &'a Value, kind: &str) -> Vec<&'a Value> {
    audit["trusted"].as_array().unwrap().iter().filter(|fact| fact["kind"] == kind).collect()
}

#[test]
fn the_audit_says_what_ring_0_keeps() {
    let control = audit(&plain());
    assert_eq!([&control["nested"], &control["iommu"]], [&Value::Null, &json!(false)]);
    assert!(of_kind(&control, "ring-0").is_empty());

    let found = audit(&nested());
    let compartments = found["compartments"].as_array().unwrap();
    let in_ring_0 = compartments.iter().filter(|it| it["ring"] == 0).map(|it| it["name"].clone());
    assert_eq!(found["nested"]["ring_0"], Value::from_iter(in_ring_0));
    assert_eq!(found["nested"]["ring_0"], json!(["system", "field"]));
    assert_eq!([&found["nested"]["strays"], &found["scan"]["strays"]], [&json!([]); 2]);
    assert_eq!(found["iommu"], true);
    assert!(of_kind(&found, "wrong-keys").is_empty());
    let kept = of_kind(&found, "ring-0")[0]["text"].as_str().unwrap();
    assert!(kept.contains("keeps port I/O and interrupt masking"), "{kept}");

    let gates = compartments[0]["gates"].as_array().unwrap();
    let compute = Vec::from_iter(gates.iter().filter(|gate| gate["component"] == "sower"));
    let [compute] = compute[..] else { panic!("{compute:?}") };
    assert_eq!([&compute["function"], &compute["mechanism"]], ["compute", "mpk-switched-stack"]);
    assert_eq!(compute["pkru"], json!([compartments[2]["pkru"], compartments[0]["pkru"]]));

    let run = nested();
    let text = String::from_utf8(run.verb("audit", &["--html", "page.html"]).stdout).unwrap();
    for shown in [text, fs::read_to_string(run.folder().join("page.html")).unwrap()] {
        let words = Vec::from_iter(shown.split_whitespace()).join(" ");
        assert!(words.contains("shares ring 0 with system, field"), "{words}");
        assert!(words.contains("keeps port I/O and interrupt masking"), "{words}");
    }
}

#[test]
fn the_audit_finds_what_is_put_into_a_nested_image() {
    const WRMSR: &[u8] = &[0x0f, 0x30];
    const MOV_TO_CR0: &[u8] = &[0x0f, 0x22, 0xc0];
    const MOV_TO_CR3: &[u8] = &[0x0f, 0x22, 0xd8];
    const WRPKRU: &[u8] = &[0x0f, 0x01, 0xef];
    let original = fs::read(nested().build()).unwrap();
    let file = object::File::parse(&*original).unwrap();
    let offset_of = |name: &str| {
        let address = file.symbol_by_name(name).unwrap().address() - 1;
        let holds =
            |it: &object::Section| (it.address()..it.address() + it.size()).contains(&address);
        let section = file.sections().find(holds).unwrap();
        (section.file_range().unwrap().0 + address + 1 - section.address()) as usize
    };
    let padding = |name: &str| offset_of(&format!("caisson.{name}.end")) - 4;
    let gates = offset_of("caisson.nested_gates.end");
    let intended = original[..gates].windows(3).rposition(|it| it == MOV_TO_CR0).unwrap();
    for (offset, bytes, expected) in [
        (padding("in.field.text"), WRMSR, Some(["WRMSR", "field"])),
        (padding("in.caisson_gates.text"), MOV_TO_CR0, Some(["MOV to CR", "the gates"])),
        (padding("in.monitor.text"), MOV_TO_CR0, Some(["MOV to CR", "monitor"])),
        (padding("in.monitor.text"), WRPKRU, Some(["WRPKRU", "monitor"])),
        (intended, MOV_TO_CR3, Some(["MOV to CR", "monitor"])),
        (intended, WRPKRU, None),
        (padding("privileged"), WRMSR, None),
        (padding("in.caisson_app_gates.text"), WRMSR, None),
    ] {
        let mut image = original.clone();
        image[offset..][..bytes.len()].copy_from_slice(bytes);
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("image.elf"), image).unwrap();
        let mut tool = harness::tool();
        let output = tool.args(["audit", "--json", "--image", "image.elf"]).current_dir(&folder);
        let found: Value = serde_json::from_slice(&output.output().unwrap().stdout).unwrap();
        let strays = found["nested"]["strays"].as_array().unwrap().iter();
        let strays = Value::from_iter(strays.map(|it| json!([it["instruction"], it["owner"]])));
        assert_eq!(strays, json!(expected.as_slice()), "{bytes:x?} at {offset:#x}");
        assert_eq!(of_kind(&found, "stray-privileged").len(), expected.iter().len());
    }
}
