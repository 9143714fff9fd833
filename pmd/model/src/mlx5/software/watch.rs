//! Frames whose way no write of steering entries may change.

use crate::device::Host;
use crate::ether::frame::Headers;
use crate::mlx5::Mlx5;
use crate::mlx5::flow::Verdict;

/// The TIRs, the flow tag, and whether no entry matched.
type Route = (Vec<u32>, u32, bool);

pub struct Watched {
    frame: Vec<u8>,
    route: Route,
}

impl Mlx5 {
    fn route(&self, frame: &[u8]) -> Route {
        let (live, mut verdict) = (&self.live, Verdict::default());
        (live.steering).walk(
            frame,
            &Headers::parse(frame),
            &live.vxlan_ports,
            &mut verdict,
        );
        (verdict.tirs, verdict.flow_tag, verdict.missed)
    }

    pub fn watch_frames(&mut self, frames: Vec<Vec<u8>>) {
        let watch = |frame: Vec<u8>| Watched {
            route: self.route(&frame),
            frame,
        };
        self.watched = frames.into_iter().map(watch).collect();
    }

    pub fn check_watched_frames(&self, host: &mut Host, written: u64) {
        for (nth, Watched { frame, route }) in self.watched.iter().enumerate() {
            let now = self.route(frame);
            if now != *route {
                host.report.violation(format_args!(
                    "the write to {written:#x} sends watched frame {nth} by {now:x?}, not {route:x?}"
                ));
            }
        }
    }
}
