//! Builds mkey contexts, for CREATE_MKEY and for UMR WQEs.

use crate::layout::Value;
use crate::mlx5::backend::Object;
use crate::mlx5::layout::mkey::*;
use crate::reg::{Access, RelaxedOrdering, Request};

impl MkeyContext {
    /// A context that has a PD and access rights, and describes no memory.
    pub(super) fn with_access(
        pd: &Object,
        access: Access,
        relaxed: RelaxedOrdering,
    ) -> MkeyContext {
        MkeyContext {
            remote_write: access.contains(Access::REMOTE_WRITE),
            remote_read: access.contains(Access::REMOTE_READ),
            local_write: access.contains(Access::LOCAL_WRITE),
            local_read: true,
            relaxed_ordering_read: relaxed.reads,
            relaxed_ordering_write: relaxed.writes,
            qpn: ANY_QP,
            pd: pd.number,
            ..MkeyContext::ZERO
        }
    }

    /// A context with the address, length, page size and access rights of a registration.
    pub(super) fn for_request(pd: &Object, request: &Request) -> MkeyContext {
        MkeyContext {
            start_addr: request.dma_region.address(),
            len: request.dma_region.len() as u64,
            log_page_size: request.pages.page_size().ilog2() as u8,
            ..MkeyContext::with_access(pd, request.access, request.relaxed)
        }
    }

    /// Adds what a new mkey needs: its access mode, and the variant, which is the key's low byte.
    pub(super) fn with_mode(self, access_mode: u8, variant: u8) -> MkeyContext {
        MkeyContext {
            access_mode_1_0: access_mode & 3,
            access_mode_4_2: access_mode >> 2,
            mkey_7_0: variant,
            ..self
        }
    }
}
