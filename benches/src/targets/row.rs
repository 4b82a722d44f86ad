//! A target, and the figure that meets it or not.

use kvsev_bench::figure;

use crate::rounds::Samples;

pub(super) const HEADER: [&str; 7] = ["Row", "What", "Target", "Figure", "Met", "Range", "Detail"];

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Unset,
}

#[derive(Clone, Copy)]
pub(super) struct Target {
    pub(super) name: &'static str,
    what: &'static str,
    bound: Bound,
}

pub(super) const fn at_least(name: &'static str, what: &'static str, least: f64) -> Target {
    let bound = Bound::AtLeast(least);
    Target { name, what, bound }
}

pub(super) const fn at_most(name: &'static str, what: &'static str, most: f64) -> Target {
    let bound = Bound::AtMost(most);
    Target { name, what, bound }
}

/// A figure that is published, and has no bound to meet.
pub(super) const fn published(name: &'static str, what: &'static str) -> Target {
    let bound = Bound::Unset;
    Target { name, what, bound }
}

/// The first column of a table of rows.
pub(super) const fn targets_of<T, const N: usize>(rows: &[(Target, T); N]) -> [Target; N] {
    let (mut targets, mut at) = ([rows[0].0; N], 0);
    while at < N {
        targets[at] = rows[at].0;
        at += 1;
    }
    targets
}

pub(super) struct Row {
    pub(super) target: Target,
    /// `None` if the measurement failed.
    pub(super) samples: Option<Samples>,
    pub(super) detail: String,
}

impl Row {
    pub(super) fn cells(&self) -> Vec<String> {
        let Target { name, what, bound } = self.target;
        let median = self.samples.as_ref().map(Samples::median);
        let (bound, met) = match bound {
            Bound::AtLeast(least) => (format!("≥ {least}"), median.map(|it| it >= least)),
            Bound::AtMost(most) => (format!("≤ {most}"), median.map(|it| it <= most)),
            Bound::Unset => (String::new(), median.map(|_| true)),
        };
        let verdict = match met {
            Some(true) if bound.is_empty() => "",
            Some(true) => "yes",
            Some(false) => "**no**",
            None => "**not measured**",
        };
        let several = self.samples.as_ref().filter(|it| it.0.len() > 1);
        let range = several.map(|it| format!("{} to {}", figure(it.least()), figure(it.most())));
        vec![
            format!("`{name}`"),
            what.into(),
            bound,
            median.map(figure).unwrap_or_default(),
            verdict.into(),
            range.unwrap_or_default(),
            self.detail.clone(),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_decides_and_no_figure_meets_nothing() {
        let verdict = |target, figures: Option<&[f64]>| {
            let (samples, detail) = (figures.map(|it| Samples(it.into())), String::new());
            Row {
                target,
                samples,
                detail,
            }
            .cells()
            .remove(4)
        };
        let (floor, ceiling) = (at_least("", "", 4.0), at_most("", "", 4.0));
        assert_eq!(verdict(floor, Some(&[9.0, 3.9, 1.0])), "**no**");
        assert_eq!(verdict(ceiling, Some(&[9.0, 3.9, 1.0])), "yes");
        assert_eq!(verdict(floor, Some(&[4.1])), "yes");
        assert_eq!(verdict(ceiling, Some(&[f64::NAN])), "**no**");
        assert_eq!(verdict(ceiling, None), "**not measured**");
    }
}
