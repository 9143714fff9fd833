//! Closing a function that has events waiting.

use mlx_pmd_model::{Fault, Model, Profile};

use super::Vfio;
use crate::mem::Domain;
use crate::mlx5::backend::Backend;

fn close_with_requests(requests: &[i32]) {
    let (model, domain) = (Model::builder(Profile::Cx4).build(), Domain::default());
    let function = (domain.attach_model(&model).unwrap().attached.open)().unwrap();
    let firmware = Vfio::open(function, domain).unwrap();
    for &pages in requests {
        model.fault(Fault::RequestPages(pages));
        model.settle();
    }
    firmware.shut_down().unwrap();
    model.assert_clean();
}

#[test]
fn a_request_for_pages_that_holds_up_the_destruction_is_served() {
    close_with_requests(&[1]);
}

/// DESTROY_EQ completes while the first request is served, so the second is taken after it.
#[test]
fn an_event_queue_that_may_be_gone_is_not_rung() {
    close_with_requests(&[-1, -1]);
}
