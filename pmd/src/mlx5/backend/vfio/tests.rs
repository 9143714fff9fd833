//! Closing a function that has events waiting.

use mlx_pmd_model::{Fault, Model, Profile};

use super::Vfio;
use crate::mem::Domain;
use crate::mlx5::backend::Backend;

fn close_with_requests(requests: &[i32]) {
    let (model, domain) = (
        Model::builder(Profile::Cx4).build(),
        Domain::new(crate::mem::Hugepages::Never),
    );
    let function = (domain.attach_model(&model).unwrap().attached.open)().unwrap();
    let backend = Vfio::open(function, domain).unwrap();
    for &pages in requests {
        model.fault(Fault::RequestPages(pages));
        model.settle();
    }
    backend.shut_down().unwrap();
    model.assert_clean();
}

#[test]
fn a_page_request_that_blocks_destroy_eq_is_served() {
    close_with_requests(&[1]);
}

/// DESTROY_EQ completes while the first request is served, so the second is taken after it.
#[test]
fn the_doorbell_of_an_eq_that_may_be_destroyed_is_not_written() {
    close_with_requests(&[-1, -1]);
}
