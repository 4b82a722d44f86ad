//! The floors that AMD's bulletins set.

use std::time::SystemTime;

use snp_verify::{Bulletin, Check, Checklist, PlatformInfo, Policy, Product, Tcb};
use x509_cert::der::DateTime;

use crate::scene::{Scene, failures};

pub(crate) fn waiving(policy: Policy, number: u16) -> Policy {
    let bulletin = format!("AMD-SB-{number}").parse().unwrap();
    policy.danger().waive(bulletin)
}

fn day(date: &str) -> SystemTime {
    let time = format!("{date}T00:00:00Z");
    time.parse::<DateTime>().unwrap().to_system_time()
}

pub(crate) fn checklist(scene: &Scene) -> Checklist {
    match scene.verify() {
        Ok(verified) => verified.checklist().clone(),
        Err(error) => error.checklist().clone(),
    }
}

fn demanded(scene: &Scene) -> Vec<String> {
    let checklist = checklist(scene);
    let demanded = checklist.shortfalls().iter().filter(|it| it.is_demanded);
    let demanded = Vec::from_iter(demanded.map(|short| short.bulletin.to_string()));
    let is_refused = checklist.failures().any(|it| it.check == Check::Bulletins);
    assert_eq!(is_refused, !demanded.is_empty());
    demanded
}

/// Genoa as it was in the spring of 2025.
fn old_genoa() -> Scene {
    Scene::with(|s| {
        s.set_tcb(
            Product::Genoa,
            Tcb::new().with_snp(0x17).with_microcode(0x54),
        );
        s.set_mitigations(0);
    })
}

#[test]
fn a_refusal_names_each_bulletin_and_the_values_that_it_needs() {
    assert_eq!(
        old_genoa().verify().unwrap_err().to_string(),
        format!(
            "attestation refused: bulletins: expected the fixes that standard demands, by the table \
             of {}, found that AMD-SB-3020 (RMPocalypse) needs snp 27 (0x1b) in place of 23 and \
             mitigation bit 1; AMD-SB-3027 (StackWarp) needs microcode 86 (0x56) in place of 84",
            Bulletin::TABLE_DATE
        )
    );
}

#[test]
fn a_waiver_lifts_one_bulletin_and_shows_in_the_verdict() {
    let mut scene = old_genoa();
    scene.demand(|policy| waiving(waiving(policy, 3019), 3027));
    assert_eq!(demanded(&scene), ["AMD-SB-3020"]);
    scene.demand(|policy| waiving(policy, 3020));
    let verdict = scene.verify().unwrap().checklist().to_string();
    assert!(verdict.contains("Waived: AMD-SB-3019, AMD-SB-3020, AMD-SB-3027."));
    assert!(verdict.contains("not demanded: AMD-SB-3059 (Mior) needs snp 30"));

    scene.report.platform_info = PlatformInfo::SMT_EN;
    assert!(scene.verify().unwrap_err().to_string().contains("3015"));
    scene.demand(|policy| waiving(policy, 3015));
    assert_eq!(failures(scene.verify()), []);
}

#[test]
fn baseline_has_no_floors_and_strict_has_all() {
    let mut scene = old_genoa();
    scene.policy = Policy::baseline();
    assert_eq!(failures(scene.verify()), []);
    scene.policy = Policy::strict();
    let all = [3016, 3020, 3027, 3037, 3038, 3059, 3061];
    assert_eq!(demanded(&scene), all.map(|it| format!("AMD-SB-{it}")));
}

#[test]
fn only_a_named_day_lifts_later_floors_and_the_clock_does_not() {
    let mut scene = old_genoa();
    scene.now = day("2025-06-01");
    assert_eq!(demanded(&scene).len(), 2);
    for (date, count) in [("2025-10-12", 0), ("2025-10-13", 1), ("2026-01-15", 2)] {
        scene.policy = Policy::standard().danger().bulletins_as_of(day(date));
        assert_eq!(demanded(&scene).len(), count, "{date}");
        assert!(checklist(&scene).to_string().contains(date));
    }
}

#[test]
fn microcode_is_judged_by_the_part_and_an_unknown_part_by_the_highest() {
    let with = |model, stepping| {
        demanded(&Scene::with(|s| {
            (s.report.cpuid_mod_id, s.report.cpuid_step) = (model, stepping);
            s.set_tcb(Product::Genoa, Tcb::new().with_snp(27).with_microcode(0x54));
        }))
    };
    assert!(with(0xa0, 2).is_empty() && with(0x11, 2).is_empty());
    for (model, stepping) in [(0x11, 1), (0xa0, 1), (0xb0, 2)] {
        assert_eq!(with(model, stepping), ["AMD-SB-3027"]);
    }
}

#[test]
fn an_unknown_part_needs_its_products_mitigations_and_a_software_sp_needs_none() {
    let mut scene = Scene::with(Scene::turin);
    scene.report.cpuid_step = 9;
    scene.set_mitigations(0);
    assert!(demanded(&scene).contains(&"AMD-SB-3020".into()));
    let name = &mut scene.root.distinguished_name;
    name.push(rcgen::DnType::OrganizationName, "Software SP: a test");
    assert!(demanded(&scene).is_empty());
}

#[test]
fn only_milans_verdicts_tell_of_its_root_seed() {
    let tells = |scene| checklist(&scene).to_string().contains("root seed");
    assert!(tells(Scene::with(Scene::milan)) && !tells(Scene::new()));
}

/// Each cell is what a machine with nothing lacks, and a machine with just that passes.
#[test]
fn the_manuals_table_is_the_one_in_force() {
    let manual = include_str!("../../src/bulletins/floors.md");
    assert!(manual.contains(&format!("as of {}", Bulletin::TABLE_DATE)));
    let parts = [
        (Product::Milan, 0x01, 1),
        (Product::Milan, 0x01, 2),
        (Product::Genoa, 0x11, 1),
        (Product::Genoa, 0x11, 2),
        (Product::Genoa, 0xa0, 2),
        (Product::Turin, 0x02, 1),
        (Product::Turin, 0x11, 0),
    ];
    for bulletin in Bulletin::all().filter(|it| it.subject() != "BadRAM") {
        let row = (manual.lines()).find(|row| row.starts_with(&format!("| {bulletin}")));
        let cells = Vec::from_iter(row.unwrap().split('|').map(str::trim));
        let (published, profile) = (day(cells[2]), cells[3].trim_matches('`'));
        for ((product, model, stepping), cell) in parts.into_iter().zip(&cells[4..]) {
            let is_short = |policy: Policy, lower: &str| {
                let value = |letter, radix| {
                    let word = cell.split(' ').find_map(|word| word.strip_prefix(letter));
                    word.map(|digits| u8::from_str_radix(digits, radix).unwrap())
                };
                let level =
                    |letter| value(letter, 16).map_or(0, |it| it - u8::from(lower == letter));
                let bit = value("b", 10).filter(|_| lower != "b");
                let scene = Scene::with(|s| {
                    s.become_a(product);
                    (s.report.cpuid_mod_id, s.report.cpuid_step) = (model, stepping);
                    s.set_tcb(
                        product,
                        Tcb::new().with_snp(level("s")).with_microcode(level("u")),
                    );
                    s.set_mitigations(bit.map_or(0, |bit| 1 << bit));
                    s.policy = policy;
                });
                demanded(&scene).contains(&bulletin.to_string())
            };
            let on = |day| Policy::strict().danger().bulletins_as_of(day);
            assert!(!is_short(Policy::strict(), ""), "{bulletin}: {cell}");
            for lower in cell.matches(['s', 'u', 'b']) {
                assert!(is_short(on(published), lower), "{bulletin}: {cell}");
                assert!(!is_short(on(published - crate::scene::MINUTE), lower));
                assert_eq!(is_short(Policy::standard(), lower), profile == "standard");
            }
        }
    }
}
