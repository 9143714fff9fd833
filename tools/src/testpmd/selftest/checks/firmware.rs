//! Checks firmware without any traffic.

use std::time::Duration;

use anyhow::ensure;

use crate::testpmd::selftest::check::*;

/// The driver gives up on a health counter after about six seconds.
const IDLE_TIME: Duration = Duration::from_secs(8);

pub const CHECKS: &[Check] = &[
    Check {
        feature: "capability queries",
        body: Body::Card(|open| {
            let refused = open.card.query_all_capabilities()?;
            let answered = open.under_test.diagnostics.capability_pages().len();
            ensure!(answered > 0, "firmware answered none");
            // Linux too goes on without some of them.
            passed(format_args!("{answered} answered, {refused} refused"))
        }),
        ..Check::PLAIN
    },
    Check {
        feature: "firmware's health",
        body: Body::Card(|open| {
            open.wait_until(IDLE_TIME, || Ok(false))?;
            passed(format_args!("no sign of failure in {IDLE_TIME:?}"))
        }),
        ..Check::PLAIN
    },
];
