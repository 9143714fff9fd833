//! An mkey as a firmware object, which CREATE_MKEY makes and DESTROY_MKEY removes.

use std::sync::Arc;

use super::ordering;
use crate::error::Result;
use crate::layout::Value;
use crate::mlx5::backend::{Backend, Command, Dependencies, Object};
use crate::mlx5::layout::mkey::*;
use crate::mlx5::layout::opcode;
use crate::reg::{FillStats, Request};

pub(in crate::mlx5) struct Mkey {
    /// Its number is the mkey's index.
    pub object: Object,
    /// The low byte of the key.
    pub variant: u8,
}

impl Mkey {
    /// Creates an mkey that has no page addresses.
    pub fn create(
        backend: &Arc<dyn Backend>,
        context: MkeyContext,
        dependencies: Dependencies,
    ) -> Result<Mkey> {
        let input = CreateMkeyIn {
            context,
            ..CreateMkeyIn::ZERO
        };
        Mkey::from_input(backend, &input, dependencies)
    }

    /// The same, for a caller that sets fields of the command outside the context.
    pub fn from_input(
        backend: &Arc<dyn Backend>,
        input: &CreateMkeyIn,
        dependencies: Dependencies,
    ) -> Result<Mkey> {
        let context = ordering::with_required(&**backend, input.context)?;
        let create = Command::new(opcode::CREATE_MKEY, &CreateMkeyIn { context, ..*input });
        let object = Object::create(backend, &create, opcode::DESTROY_MKEY, dependencies)?;
        let variant = input.context.mkey_7_0;
        Ok(Mkey { object, variant })
    }

    /// Creates an mkey with all its page addresses, in one operation of the back end.
    pub fn with_pages(
        backend: &Arc<dyn Backend>,
        pd: &Arc<Object>,
        request: &Request,
        variant: u8,
    ) -> Result<(Mkey, FillStats)> {
        let context = MkeyContext::for_request(pd, request).with_mode(ACCESS_MODE_MTT, variant);
        let context = ordering::with_required(&**backend, context)?;
        let (mut variant, mut fill_stats) = (variant, FillStats::default());
        let created = backend
            .create_mkey(context, &request.pages)
            .map(|(key, stats)| {
                // The back end may have chosen a variant of its own.
                (variant, fill_stats) = (key as u8, stats);
                mkey_index(key)
            });
        let dependencies = Dependencies::objects([pd]).with_memory(request.dma_region.clone());
        let object = Object::adopt(backend, created, opcode::DESTROY_MKEY, dependencies)?;
        Ok((Mkey { object, variant }, fill_stats))
    }

    /// The lkey and rkey.
    pub fn key(&self) -> u32 {
        mkey(self.object.number, self.variant)
    }
}
