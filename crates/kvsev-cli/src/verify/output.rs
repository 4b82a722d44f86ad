//! The verdict, for people and for programs.

use serde_json::{Value, json};
use snp_verify::{
    Bulletin, Check, Checklist, Evidence, Finding, Outcome, Policy, Shortfall, VerifiedReport,
    VerifyError,
};

use crate::inspect;

type Verdict = Result<VerifiedReport, VerifyError>;

pub(crate) const NO_HARDWARE: &str =
    "No hardware vouches for this evidence: its chain ends in a test root.";
const ANY_GUEST: &str =
    "No measurement was demanded, so this says nothing about what the guest runs.";
const NAME_A_GUEST: &str =
    "Give the measurement that you expect with --measurement, or else --danger-any-guest.";
const ANY_AGE: &str = "Its age was not checked: no nonce was demanded with --report-data.";
pub(crate) const NOT_AMDS: &str = "AMD does not vouch for this evidence. To test with a software SP, give its whole chain, and see --danger-test-root.";

pub(super) fn text(verdict: &Verdict, policy: &Policy) -> String {
    let mut lines = vec![checklist(verdict).to_string()];
    match verdict {
        Ok(verified) => {
            let accepted = match verified.is_hardware() {
                true => format!(
                    "ACCEPTED: AMD vouches for this {} report, and it meets the policy.",
                    verified.product()
                ),
                false => "ACCEPTED under a test root: the report meets the policy.".into(),
            };
            lines.push(match verified.age_was_checked() {
                true => accepted,
                false => format!("{accepted} {ANY_AGE}"),
            });
            lines.extend((!policy.names_measurement()).then(|| ANY_GUEST.into()));
        }
        Err(error) => {
            lines.extend(
                error
                    .checklist()
                    .failures()
                    .map(|finding| format!("REFUSED: {finding}")),
            );
            lines.extend((error.check() == Check::Chain).then(|| NOT_AMDS.into()));
            let is_unnamed = !policy.names_measurement() && !policy.allows_any_guest();
            lines.extend(is_unnamed.then(|| NAME_A_GUEST.into()));
        }
    }
    lines.join("\n") + "\n"
}

pub(super) fn json(verdict: &Verdict, evidence: &Evidence) -> String {
    let (report, checklist) = (evidence.unverified_report(), checklist(verdict));
    let product = verdict.as_ref().ok().map(VerifiedReport::product);
    let layout = product.or(report.possible_products().first().copied());
    let finding = |finding: &Finding| {
        let outcome = match finding.outcome {
            Outcome::Passed => "passed",
            Outcome::Failed => "failed",
            Outcome::Skipped => "skipped",
        };
        json!({ "check": finding.check.name(), "outcome": outcome, "expected": finding.expected, "found": finding.found })
    };
    let document = json!({
        "accepted": verdict.is_ok(),
        "hardware": verdict.as_ref().is_ok_and(VerifiedReport::is_hardware),
        "age_checked": verdict.as_ref().is_ok_and(VerifiedReport::age_was_checked),
        "product": product.map(|product| product.name()),
        "warning": checklist.test_root().map(|_| NO_HARDWARE),
        "warnings": checklist.warnings(),
        "bulletins": bulletins(checklist),
        "failed": Vec::from_iter(checklist.failures().map(|finding| finding.check.name())),
        "checks": Vec::from_iter(checklist.findings().iter().map(finding)),
        "report": inspect::object(inspect::fields(report, layout, evidence.unverified_vtpm())),
    });
    format!("{document:#}\n")
}

pub(crate) fn bulletins(checklist: &Checklist) -> Value {
    let shortfall = |short: &Shortfall| json!({ "bulletin": short.bulletin.to_string(), "needs": short.needs, "demanded": short.is_demanded });
    json!({
        "table_date": Bulletin::TABLE_DATE,
        "unfixed": Vec::from_iter(checklist.shortfalls().iter().map(shortfall)),
        "waived": Vec::from_iter(checklist.waivers().iter().map(Bulletin::to_string)),
    })
}

fn checklist(verdict: &Verdict) -> &Checklist {
    verdict
        .as_ref()
        .map_or_else(VerifyError::checklist, VerifiedReport::checklist)
}
