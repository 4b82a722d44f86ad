//! Alternating rounds, so that a machine's changing speed falls on every contender alike.

use std::thread;
use std::time::Duration;

/// Lets the last contender's background work end before the next begins.
const SETTLE: Duration = Duration::from_millis(50);

/// One figure from each round.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    /// The middle figure, or the mean of the middle two.
    pub fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
    }

    /// The least figure.
    pub fn least(&self) -> f64 {
        self.0.iter().copied().fold(f64::INFINITY, f64::min)
    }

    /// The greatest figure.
    pub fn most(&self) -> f64 {
        self.0.iter().copied().fold(0.0, f64::max)
    }

    /// Each figure, shared among `parts`.
    pub fn per(&self, parts: f64) -> Self {
        Self(self.0.iter().map(|figure| figure / parts).collect())
    }

    /// The ratio within each round.
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a / b).collect())
    }
}

/// Measures each contender once in each round. They take turns to go first.
pub fn alternate(
    rounds: usize,
    contenders: usize,
    mut measure: impl FnMut(usize) -> anyhow::Result<f64>,
) -> anyhow::Result<Vec<Samples>> {
    let mut samples = vec![Samples::default(); contenders];
    for round in 0..rounds {
        for contender in (0..contenders).map(|turn| (round + turn) % contenders) {
            thread::sleep(SETTLE);
            samples[contender].0.push(measure(contender)?);
        }
    }
    Ok(samples)
}

/// Each contender's nanoseconds for one operation, from turns that last about `span`.
///
/// `time(contender, count)` does `count` operations. Finding the count serves as the warm-up.
pub fn race(
    rounds: usize,
    span: Duration,
    contenders: usize,
    mut time: impl FnMut(usize, u64) -> anyhow::Result<Duration>,
) -> anyhow::Result<Vec<Samples>> {
    let mut counts = Vec::new();
    for contender in 0..contenders {
        let mut count = 1;
        let mut took = time(contender, count)?;
        while took < span / 4 {
            count *= 3;
            took = time(contender, count)?;
        }
        let scaled = u128::from(count) * span.as_nanos() / took.as_nanos().max(1);
        counts.push(u64::try_from(scaled)?.max(1));
    }
    alternate(rounds, contenders, |contender| {
        let count = counts[contender];
        Ok(time(contender, count)?.as_secs_f64() * 1e9 / count as f64)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_compares_turns_of_one_round() {
        let (mut order, mut figures) = (Vec::new(), [4.0, 2.0, 10.0, 90.0, 3.0, 1.0].into_iter());
        let samples = alternate(3, 2, |contender| {
            order.push(contender);
            Ok(figures.next().unwrap())
        });
        let samples = samples.unwrap();
        assert_eq!(order, [0, 1, 1, 0, 0, 1]);
        let ratio = samples[0].over(&samples[1]);
        assert_eq!(
            (ratio.least(), ratio.median(), ratio.most()),
            (2.0, 3.0, 9.0)
        );
    }

    #[test]
    fn a_race_gives_the_time_of_one_operation() {
        let time = |contender, count| Ok(Duration::from_nanos([7, 5000][contender] * count));
        let samples = race(1, Duration::from_secs(1), 2, time).unwrap();
        assert_eq!(
            [samples[0].median().round(), samples[1].median().round()],
            [7.0, 5000.0]
        );
    }
}
