//! The LAG demux table, which sends a frame from port 2 back to the second function.
//!
//! For other frames it is an empty table whose misses go to `lag_master_next_table_id`, and so it
//! is kept as one. These commands stand in front of those for ordinary tables.

use crate::mlx5::Mlx5;
use crate::mlx5::command::{Call, Outcome, ensure};
use crate::mlx5::layout::{
    create_flow_table_in, flow_table_context as context, flow_table_in, modify_flow_table_in,
    object,
};

/// The `op_mod` of CREATE_FLOW_TABLE.
const DEMUX: u32 = 1;
/// Bits of MODIFY_FLOW_TABLE's `modify_field_select`.
const SELECT_MISS: u32 = 1;
const SELECT_NEXT: u32 = 1 << 15;

/// The input with its context's next table in the place of an ordinary table's miss table.
fn as_ordinary(input: &[u8], at: usize) -> Outcome<Vec<u8>> {
    let mut input = input.to_vec();
    let table = &mut input[at..];
    ensure!(
        !context::table_miss_action.is_set(table) && !context::table_miss_id.is_set(table),
        BadParameter,
        "a demux table has a lag_master_next_table_id, not a miss table"
    );
    let next = context::lag_master_next_table_id.get(table);
    context::table_miss_action.set(table, (next != 0).into());
    context::table_miss_id.set(table, next);
    Ok(input)
}

fn check_ordinary(table: &[u8]) -> Outcome {
    ensure!(
        !context::lag_master_next_table_id.is_set(table),
        BadParameter,
        "only a demux table has a lag_master_next_table_id"
    );
    Ok(())
}

impl Mlx5 {
    fn names_demux(&self, call: &Call) -> bool {
        self.live.demux == Some(flow_table_in::table_id.get(call.input))
    }

    pub(in crate::mlx5) fn create_any_table(&mut self, call: &mut Call) -> Outcome {
        if call.op_mod != DEMUX {
            check_ordinary(&call.input[create_flow_table_in::ctx..])?;
            return self.create_flow_table(call);
        }
        ensure!(
            self.own_lag()?.merged,
            BadSystemState,
            "a demux table needs a vport LAG"
        );
        ensure!(
            self.live.demux.is_none(),
            BadSystemState,
            "there already is a demux table"
        );
        self.create_flow_table(&mut Call {
            op_mod: 0,
            input: &as_ordinary(call.input, create_flow_table_in::ctx)?,
            output: call.output,
            ..*call
        })?;
        self.live.demux = Some(object::id.get(call.output));
        Ok(())
    }

    pub(in crate::mlx5) fn modify_any_table(&mut self, call: &mut Call) -> Outcome {
        if !self.names_demux(call) {
            check_ordinary(&call.input[modify_flow_table_in::ctx..])?;
            return self.modify_flow_table(call);
        }
        ensure!(
            modify_flow_table_in::modify_field_select.get(call.input) == SELECT_NEXT,
            BadParameter,
            "only the lag_master_next_table_id of a demux table can change"
        );
        let mut input = as_ordinary(call.input, modify_flow_table_in::ctx)?;
        modify_flow_table_in::modify_field_select.set(&mut input, SELECT_MISS);
        self.modify_flow_table(&mut Call {
            input: &input,
            output: call.output,
            ..*call
        })
    }

    pub(in crate::mlx5) fn destroy_any_table(&mut self, call: &mut Call) -> Outcome {
        self.destroy_flow_table(call)?;
        if self.names_demux(call) {
            self.live.demux = None;
        }
        Ok(())
    }
}
