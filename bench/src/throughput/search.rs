//! The search of RFC 2544, section 26.1: the highest rate at which no frame is lost.

use anyhow::Result;

pub enum TrialResult {
    Passed,
    /// Frames were lost, or the sender fell short. This share of the rate got through.
    Failed(f64),
    Interrupted,
}

pub struct Search {
    /// The first rate to try, and the highest.
    pub ceiling: f64,
    /// The search gives up below this rate.
    pub floor: f64,
    /// It ends when a passed and a failed rate differ by this share.
    pub resolution: f64,
}

impl Search {
    /// The highest rate that passed, if any did.
    pub fn run(&self, mut trial: impl FnMut(f64) -> Result<TrialResult>) -> Result<Option<f64>> {
        let (mut passed, mut failed, mut rate) = (0.0, self.ceiling, self.ceiling);
        loop {
            let mut highest = f64::MAX;
            match trial(rate)? {
                TrialResult::Passed => passed = rate,
                // Halving from far above would waste trials on what cannot pass.
                TrialResult::Failed(share) if passed == 0.0 => {
                    (failed, highest) = (rate, (2.0 * share * rate).max(rate / 16.0))
                }
                TrialResult::Failed(_) => failed = rate,
                TrialResult::Interrupted => break,
            }
            rate = passed.midpoint(failed).min(highest);
            if failed - passed <= self.resolution * failed || rate < self.floor {
                break;
            }
        }
        Ok((passed > 0.0).then_some(passed))
    }
}
