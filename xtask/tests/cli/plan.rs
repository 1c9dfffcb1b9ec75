//! `plan`, and what `check` says of requirements. Every specification here is written out in full.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::Desk;

const SAFE: &str = "reads = 'own'\nwrites = 'own'\ncalls = []";
const WILD: &str = "reads = 'anything'\nwrites = 'anything'\ncalls = 'anything'";

impl Desk {
    /// A profile whose safe application depends on `components`, each with its specification.
    fn with_components(components: &[(&str, &str)]) -> Self {
        let desk = Self::new();
        let entry = |(name, _): &(&str, _)| format!("{name}.path = '../{name}'\n");
        components.iter().for_each(|(name, spec)| desk.add_crate(name, "", spec));
        desk.add_crate("top", &components.iter().map(entry).collect::<String>(), SAFE);
        desk.write("caisson.toml", "app.path = 'top'");
        desk
    }

    fn add_crate(&self, name: &str, dependencies: &str, spec: &str) {
        fs::create_dir_all(self.path(name).join("src")).unwrap();
        self.write(&format!("{name}/src/lib.rs"), "");
        let head = format!("[package]\nname = '{name}'\n[lib]\n[package.metadata.caisson.spec]");
        self.write(
            &format!("{name}/Cargo.toml"),
            format!("{head}\n{spec}\n[dependencies]\n{dependencies}"),
        );
    }

    /// What `check` makes of the planned profile in another folder, where it must have no warning.
    #[track_caller]
    fn planned(&self, options: &str) -> Value {
        let (text, elsewhere) = (self.caisson(format!("plan {options}").trim_end()), Self::new());
        elsewhere.write("caisson.toml", &text.expect(0, &[]).stdout);
        let checked = elsewhere.caisson("check --json");
        assert_eq!(checked.stderr, "", "{}", text.stdout);
        checked.json()["profile"].take()
    }

    /// Such as `system: a b | c*: c +asan`, where a star marks a wall. `app` is left out.
    #[track_caller]
    fn layout(&self, options: &str) -> String {
        let words = |list: &Value, mark: &str| -> String {
            let words = list.as_array().unwrap().iter();
            words.map(|it| format!(" {mark}{}", it.as_str().unwrap())).collect()
        };
        let describe = |it: &Value| {
            let wall = match it["isolation"].as_str().unwrap() {
                "none" => "",
                "mpk-switched-stack" => "*",
                other => &format!(" ({other})"),
            };
            let (members, checks) = (words(&it["components"], ""), words(&it["hardening"], "+"));
            format!("{}{wall}:{members}{checks}", it["name"].as_str().unwrap())
        };
        let profile = self.planned(options);
        Vec::from_iter(profile["compartments"].as_array().unwrap()[1..].iter().map(describe))
            .join(" | ")
    }

    fn warnings(&self, options: &str) -> Value {
        self.caisson(format!("check --json {options}").trim_end()).expect(0, &[]).json()["warnings"]
            .take()
    }
}

fn guarded_and_wild() -> Desk {
    let guarded = format!("{SAFE}\nrequires = {{ writes = 'own', calls = 'api' }}");
    Desk::with_components(&[("guarded", &guarded), ("tame", SAFE), ("wild", WILD)])
}

#[test]
fn the_scheduler_and_expat_are_apart_until_expat_is_hardened() {
    let desk = Desk::new();
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/06-c-library/app");
    desk.write("caisson.toml", format!("app.path = {example:?}"));
    assert_eq!(desk.layout(""), "system: console random sched | xml*: xml");
    assert_eq!(desk.layout("--harden xml"), "system: console random sched xml +asan +cfi");
    let reason =
        "system | xml: `sched` requires `writes = \"shared\"`, and `xml` may write anything";
    assert!(desk.caisson("plan").stdout.contains(reason));

    let report = desk.caisson("plan --json --harden fewest").json();
    assert_eq!(report["conflicts"][0]["between"], json!(["sched", "xml"]));
    assert_eq!(report["choices"][0]["colours"].as_array().unwrap().len(), 2);
    assert_eq!(report["choices"][1]["hardened"], json!({ "xml": ["asan", "cfi"] }));
    assert_eq!((&report["chosen"], &report["separations"]), (&json!(1), &json!([])));
}

#[test]
fn every_shipped_profile_can_be_planned_and_keeps_all_but_its_layout() {
    let (desk, root) = (Desk::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    for name in profile::shipped(&root) {
        let mut before =
            desk.caisson(&format!("check --json --profile {name}")).json()["profile"].take();
        let mut after = desk.planned(&format!("--profile {name}"));
        for key in ["name", "compartments"] {
            (before[key], after[key]) = (Value::Null, Value::Null);
        }
        assert_eq!(before, after, "{name}");
    }
    for (name, component) in profile::Catalog::shipped(&root).unwrap().components {
        let claims = component.claims;
        assert!(claims.reads.and(claims.writes).and(claims.calls).is_some(), "{name}");
    }
}

#[test]
fn only_asan_narrows_memory_and_only_cfi_narrows_calls() {
    let desk = guarded_and_wild();
    let writes = "`guarded` requires `writes = \"own\"`, and `wild` may write anything";
    let calls = "`guarded` requires `calls = \"api\"`, and `wild` may call anything";
    for (hardening, expected) in [
        ("['ubsan','safestack','stack-protector']", json!([writes, calls])),
        ("asan", json!([calls])),
        ("cfi", json!([writes])),
        ("['asan','cfi']", json!([])),
    ] {
        assert_eq!(
            desk.warnings(&format!("--set compartment.system.hardening={hardening}")),
            expected
        );
    }
}

#[test]
fn c_is_not_narrowed_while_its_libc_is_unchecked() {
    let options = "--profile redis-hardened --set compartment.system.hardening=['asan','cfi']";
    assert_eq!(Desk::new().warnings(options), json!([]));
    let warnings =
        Desk::new().warnings(&format!("{options} --set compartment.app.libc-hardening=cfi"));
    assert_eq!(
        warnings,
        json!(["`sched` requires `writes = \"shared\"`, and `redis` may write anything"])
    );
}

#[test]
fn only_a_wall_that_holds_a_hijacker_meets_a_requirement() {
    let desk = guarded_and_wild();
    for (isolation, broken) in [("none", 2), ("mpk-shared-stack", 2), ("mpk-switched-stack", 0)] {
        let options =
            format!("--set compartment.a={{components=['wild'],isolation='{isolation}'}}");
        assert_eq!(desk.warnings(&options).as_array().unwrap().len(), broken, "{isolation}");
    }
    // A VM keeps it from `guarded`, and brings a scheduler that no wall keeps it from.
    let warnings = desk.warnings("--set compartment.a={components=['wild'],isolation='ept'}");
    let is_of_copy =
        |it: &Value| it.as_str().unwrap().starts_with("`sched` (the copy in the VM of `a`)");
    assert_eq!(Vec::from_iter(warnings.as_array().unwrap().iter().map(is_of_copy)), [true, true]);
}

#[test]
fn a_strict_profile_makes_a_warning_an_error() {
    let desk = Desk::new();
    let cause = "`net`, `posix` and `redis` may write anything";
    desk.caisson("check --profile redis").expect(0, &["warning: `sched` requires", cause]);
    desk.write("caisson.toml", "extends = 'redis'\n[spec]\nstrict = true");
    for verb in ["check", "build", "run", "audit"] {
        desk.caisson(verb).expect(2, &["breaks a requirement", "caisson.toml:3", cause]);
    }
    desk.caisson("check --set spec.strict=false").expect(0, &[cause]);
    assert_eq!(desk.planned("")["strict"], true);
}

#[test]
fn a_profiles_own_placements_and_settings_are_kept() {
    let desk = guarded_and_wild();
    let place = |name: &str, settings: &str| {
        format!("--set compartment.mine={{components=['{name}']{settings}}}")
    };
    assert_eq!(desk.layout(&place("wild", "")), "system: tame | guarded*: guarded | mine: wild");
    // It takes in another component only if that saves a wall, and has no setting that would then apply.
    let walled = ",isolation='mpk-switched-stack'";
    let either = ["system: guarded | mine*: tame wild", "system: wild | mine*: guarded tame"];
    assert!(either.contains(&&*desk.layout(&place("tame", walled))));
    let limited = place("tame", &format!("{walled},heap='1M'"));
    assert_eq!(desk.layout(&limited), "system: guarded | mine*: tame | wild*: wild");
    assert_eq!(desk.planned(&limited)["compartments"][2]["heap_bytes"], 1 << 20);
    let checked = "--set compartment.system.hardening=ubsan";
    assert_eq!(desk.layout(checked), "system: guarded tame +ubsan | wild*: wild +ubsan");
    // `asan` cannot be had on a stack that a wall shares.
    let shared = place("tame", ",isolation='mpk-shared-stack'") + " --harden wild";
    assert_eq!(
        desk.layout(&shared),
        "system: guarded | mine (mpk-shared-stack): tame | wild*: wild +asan +cfi"
    );

    let together = "--set compartment.system.components=['guarded','wild']";
    assert_eq!(desk.layout(together), "system: guarded tame wild +asan +cfi");
    desk.caisson(&format!("plan {together} --harden none"))
        .expect(2, &["`wild` may write", "`--harden wild`"]);
    desk.caisson("plan --harden wlid").expect(2, &["did you mean `wild`?"]);
    desk.caisson("plan --harden tame").expect(2, &["would end no conflict"]);
}

#[test]
fn a_list_of_gates_or_devices_parts_even_safe_components() {
    let keeper =
        format!("{SAFE}\napi = ['get', 'set']\nrequires = {{ calls = ['get'], devices = [] }}");
    let desk = Desk::with_components(&[("keeper", &keeper), ("user", SAFE)]);
    for (claims, isolation, expected) in [
        ("calls = ['keeper::get']", "ept", "system: keeper user"),
        ("calls = ['keeper::set']", "ept", "system: user | keeper (ept): keeper"),
        ("calls = ['keeper']", "mpk-switched-stack", "system: user | keeper*: keeper"),
        ("calls = []\ndevices = ['net']", "mpk-switched-stack", "system: user | keeper*: keeper"),
    ] {
        desk.add_crate(
            "user",
            "keeper.path = '../keeper'",
            &format!("reads = 'own'\nwrites = 'own'\n{claims}"),
        );
        let options = format!("--isolation {isolation} --set compartment.system.components=user");
        assert_eq!(desk.layout(&options), expected);
    }
}

#[test]
fn many_components_get_some_choices_and_too_many_walls_are_refused() {
    let names = Vec::from_iter((0..20).map(|number| format!("c{number}")));
    let spec = format!("{WILD}\nrequires.writes = 'own'");
    let desk =
        Desk::with_components(&Vec::from_iter(names.iter().map(|it| (it.as_str(), spec.as_str()))));
    desk.caisson("plan --harden none").expect(2, &["cannot be built", "key"]);
    let report = desk.caisson("plan --json --harden fewest").expect(0, &[]).json();
    assert_eq!(report["is_exhaustive"], false);
    assert!(report["choices"].as_array().unwrap().len() <= 2 + 2 * names.len());
    assert_eq!(report["compartments"][1]["components"].as_array().unwrap().len(), names.len());
    assert!(desk.layout("").contains("+asan"));
}

#[test]
fn a_bad_specification_is_refused_with_its_line_and_the_word_that_was_meant() {
    let desk =
        Desk::with_components(&[("keeper", &format!("{SAFE}\napi = ['get']")), ("user", SAFE)]);
    for (spec, advice) in [
        ("wrties = 'own'", "did you mean `writes`?"),
        ("writes = 'onw'", "did you mean `own`?"),
        ("calls = 'anythign'", "did you mean `anything`?"),
        ("calls = ['keper']", "did you mean `keeper`?"),
        ("calls = ['keeper::got']", "did you mean `get`?"),
        ("calls = ['keeper.get']", "not a component or a gate"),
        ("calls = ['sched']", "`user` does not depend on `sched`"),
        ("devices = ['consol']", "did you mean `console`?"),
        ("requires.call = 'api'", "did you mean `calls`?"),
        ("requires.calls = ['get']", "needs an `api`"),
        ("requires.calls = ['got']\napi = ['get']", "did you mean `get`?"),
    ] {
        desk.add_crate("user", "keeper.path = '../keeper'", spec);
        desk.caisson("check").expect(2, &["user/Cargo.toml:5", advice]);
    }
}

#[test]
fn check_says_so_when_it_cannot_derive_a_specification() {
    let desk = guarded_and_wild();
    desk.add_crate("tame", "", "");
    desk.caisson("check")
        .expect(0, &["requirements were not checked", "`tame`", "cannot run cargo"]);
    desk.caisson("check --set spec.strict=true").expect(2, &["cannot derive"]);
}

#[test]
fn no_wall_keeps_a_supervisor_or_its_neighbours_from_the_application() {
    let supervisor = format!("{WILD}\n[package.metadata.caisson]\nrights = ['supervise']");
    let desk = Desk::with_components(&[("overseer", &supervisor), ("wild", WILD)]);
    let dependencies = "overseer.path = '../overseer'\nwild.path = '../wild'";
    desk.add_crate("top", dependencies, &format!("{SAFE}\nrequires.calls = 'api'"));
    for (members, offenders) in
        [("'overseer','wild'", "`overseer` and `wild`"), ("'overseer'", "`overseer`")]
    {
        let options = format!(
            "--set compartment.a={{components=[{members}],isolation='mpk-switched-stack'}}"
        );
        let warning =
            format!("`top` requires `calls = \"api\"`, and {offenders} may call anything");
        assert_eq!(desk.warnings(&options), json!([warning]));
    }
    assert_eq!(desk.layout(""), "system: overseer +cfi | wild*: wild");
}
