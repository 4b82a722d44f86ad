//! Which of AMD's security bulletins a report's firmware falls short of.

mod table;

use std::collections::BTreeSet;
use std::fmt;
use std::time::SystemTime;

use snp_abi::report::Report;
use snp_abi::tcb::{Product, RawTcb};

use self::table::{PARTS, ROWS, Row};
use crate::{Profile, show};

/// One of AMD's security bulletins that this crate knows. It prints and parses as `AMD-SB-3020`.
///
#[doc = include_str!("floors.md")]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bulletin(usize);

impl Bulletin {
    /// The day on which the table of bulletins was last brought up to date.
    pub const TABLE_DATE: &str = table::DATE;

    /// Every bulletin in the table.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..ROWS.len()).map(Self)
    }

    /// The name of the attack, or a few words on it.
    pub fn subject(self) -> &'static str {
        self.row().subject
    }

    pub(crate) fn is_bad_ram(self) -> bool {
        self.row().number == table::BAD_RAM
    }

    fn row(self) -> &'static Row {
        &ROWS[self.0]
    }

    /// A processor that no column names must meet every column of its product.
    fn fix_for(self, product: Product, report: &Report) -> Fix {
        let columns = || (PARTS.iter().zip(self.row().fixes)).filter(|(part, _)| part.0 == product);
        let part = (product, report.cpuid_mod_id, report.cpuid_step);
        let own = columns().find(|(column, _)| **column == part);
        match own {
            Some((_, fix)) => fix,
            None => (columns().map(|(_, fix)| fix)).fold(Fix::default(), Fix::highest),
        }
    }
}

impl fmt::Display for Bulletin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AMD-SB-{}", self.row().number)
    }
}

impl fmt::Debug for Bulletin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The levels that a fix needs, or that a machine has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Fix {
    snp: u8,
    microcode: u8,
    mitigations: u64,
}

impl Fix {
    /// What a software SP reports by default. It has no firmware to mend and its receipts must
    /// keep verifying, so no more is ever asked of it. Less still meets a refusal, for tests.
    const SOFTWARE_SP: Self = Self {
        snp: 28,
        microcode: 88,
        mitigations: 0,
    };

    /// The host may go back to the committed TCB, and may have broken the guest under the launch TCB.
    fn in_place(product: Product, report: &Report) -> Self {
        let mitigations = match report.version.get() {
            ..5 => 0,
            _ => report.launch_mit_vector.get() & report.current_mit_vector.get(),
        };
        let levels = |tcb: RawTcb| Self {
            snp: tcb.decode(product).snp,
            microcode: tcb.decode(product).microcode,
            mitigations,
        };
        ([report.committed_tcb, report.current_tcb, report.launch_tcb].map(levels))
            .into_iter()
            .fold(levels(report.reported_tcb), Self::lowest)
    }

    fn lowest(self, other: Self) -> Self {
        Self {
            snp: self.snp.min(other.snp),
            microcode: self.microcode.min(other.microcode),
            mitigations: self.mitigations & other.mitigations,
        }
    }

    fn highest(self, other: Self) -> Self {
        Self {
            snp: self.snp.max(other.snp),
            microcode: self.microcode.max(other.microcode),
            mitigations: self.mitigations | other.mitigations,
        }
    }

    /// Each value that `self` needs and `present` lacks.
    fn missing_from(self, present: Self) -> Vec<String> {
        let levels = [
            ("snp", self.snp, present.snp),
            ("microcode", self.microcode, present.microcode),
        ];
        let levels = (levels.into_iter().filter(|(_, needed, has)| needed > has)).map(
            |(name, needed, has)| format!("{name} {needed} ({needed:#04x}) in place of {has}"),
        );
        let bits = (0..64).filter(|bit| (self.mitigations & !present.mitigations) >> bit & 1 != 0);
        Vec::from_iter(levels.chain(bits.map(|bit| format!("mitigation bit {bit}"))))
    }
}

/// A bulletin whose fix a report does not show.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortfall {
    /// Which one.
    pub bulletin: Bulletin,
    /// The values that are missing, in words.
    pub needs: String,
    /// Whether the policy refuses the report for it.
    pub is_demanded: bool,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bulletin, needs) = (self.bulletin, &self.needs);
        write!(f, "{bulletin} ({}) needs {needs}", bulletin.subject())
    }
}

/// Which bulletins a policy demands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Demands {
    pub(crate) profile: Profile,
    pub(crate) waived: BTreeSet<Bulletin>,
    /// Never the time of a verification: a hostile host sets its guests' clocks.
    pub(crate) as_of: Option<SystemTime>,
}

impl Demands {
    fn includes(&self, bulletin: Bulletin) -> bool {
        let row = bulletin.row();
        // Dates in this form sort as text.
        let was_published = (self.as_of).is_none_or(|day| *show::time(day) >= *row.published);
        self.profile >= row.profile && was_published && !self.waived.contains(&bulletin)
    }

    pub(crate) fn shortfalls(
        &self,
        product: Product,
        report: &Report,
        is_software: bool,
    ) -> Vec<Shortfall> {
        let present = Fix::in_place(product, report);
        let shortfall = |bulletin: Bulletin| {
            let needed = match bulletin.fix_for(product, report) {
                fix if is_software => fix.lowest(Fix::SOFTWARE_SP),
                fix => fix,
            };
            let missing = needed.missing_from(present);
            (!missing.is_empty()).then(|| Shortfall {
                bulletin,
                needs: missing.join(" and "),
                is_demanded: self.includes(bulletin),
            })
        };
        Bulletin::all().filter_map(shortfall).collect()
    }
}
