//! The settings under which DPDK is tried. Each is a set of its device arguments.

use crate::workload::Workload;

/// The settings of one direction.
struct Setting {
    name: &'static str,
    devargs: &'static str,
    /// Whether it receives into strides, or sends inline.
    copies: bool,
}

const fn setting(name: &'static str, copies: bool, devargs: &'static str) -> Setting {
    Setting {
        name,
        devargs,
        copies,
    }
}

/// DPDK's default strides have 2 KiB. The smallest that it takes use the cache better, and a WQE
/// needs 128 of those.
#[rustfmt::skip]
const RECEIVE: [Setting; 6] = [
    setting("vector", false, "rx_vec_en=1"),
    setting("scalar", false, "rx_vec_en=0"),
    setting("vector MPRQ", true, "rx_vec_en=1,mprq_en=1,rxqs_min_mprq=1"),
    setting("scalar MPRQ", true, "rx_vec_en=0,mprq_en=1,rxqs_min_mprq=1"),
    setting("vector MPRQ (small strides)", true,
        "rx_vec_en=1,mprq_en=1,rxqs_min_mprq=1,mprq_log_stride_size=7,mprq_log_stride_num=7"),
    setting("scalar MPRQ (small strides)", true,
        "rx_vec_en=0,mprq_en=1,rxqs_min_mprq=1,mprq_log_stride_size=7,mprq_log_stride_num=7"),
];

/// These are named after the send function that DPDK selects. It sizes the ring by
/// `txq_inline_max`, so the least value that still inlines our frames uses the cache best, while
/// the default asks for the fewest CQEs.
#[rustfmt::skip]
const SEND: [Setting; 6] = [
    setting("none_empw", false, "txq_mpw_en=1"),
    setting("none", false, "txq_mpw_en=0"),
    setting("i_empw", true, "txq_mpw_en=1,txqs_min_inline=0"),
    setting("i", true, "txq_mpw_en=0,txqs_min_inline=0"),
    setting("i_empw (small ring)", true, "txq_mpw_en=1,txqs_min_inline=0,txq_inline_max=18"),
    setting("i (small ring)", true, "txq_mpw_en=0,txqs_min_inline=0,txq_inline_max=64"),
];

/// A way to receive and a way to send.
#[derive(Clone, Copy)]
pub struct Variant {
    /// What `--variant` calls it.
    pub number: usize,
    receive: &'static Setting,
    send: &'static Setting,
}

impl Variant {
    pub fn all() -> impl Iterator<Item = Variant> {
        let pairs = RECEIVE
            .iter()
            .flat_map(|receive| SEND.iter().map(move |send| (receive, send)));
        (0..).zip(pairs).map(|(number, (receive, send))| Variant {
            number,
            receive,
            send,
        })
    }

    /// The variants that ask the same of the card as our driver does in `workload`.
    pub fn like(workload: Workload) -> Vec<Variant> {
        let mode = workload.mode();
        let like =
            |it: &Variant| (it.is_striding(), it.is_inline()) == (mode.striding, mode.inline);
        Variant::all().filter(like).collect()
    }

    pub fn name(self) -> String {
        format!("{}, {}", self.receive.name, self.send.name)
    }

    pub fn is_striding(self) -> bool {
        self.receive.copies
    }

    pub fn is_inline(self) -> bool {
        self.send.copies
    }

    pub fn devargs(self, compressed: bool) -> String {
        let (receive, send) = (self.receive.devargs, self.send.devargs);
        format!("{receive},{send},rxq_cqe_comp_en={}", u8::from(compressed))
    }
}
