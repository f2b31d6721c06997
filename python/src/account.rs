//! What a conversion did, for Python.

use std::path::PathBuf;

use pyo3::prelude::*;
use tch2trt_driver::Accounting;
use tch2trt_report::{Difference, Kept, summary};

use crate::entry::enter;
use crate::options::Options;
use crate::plan::Plan;

#[pyclass(frozen, module = "tch2trt._native")]
pub(crate) struct Account(pub(crate) tch2trt_report::Account);

fn by_name(differences: &[Difference]) -> Vec<(String, f64)> {
    differences.iter().map(|difference| (difference.name.clone(), difference.effective())).collect()
}

#[pymethods]
impl Account {
    #[new]
    fn new(options: &Options) -> Self {
        Self(options.all.account())
    }

    #[getter]
    fn output_errors(&self) -> Vec<(String, f64)> {
        by_name(&self.0.output_errors)
    }

    #[getter]
    fn module_errors(&self) -> Option<Vec<(String, f64)>> {
        self.0.module_errors.as_deref().map(by_name)
    }

    #[getter]
    fn kept(&self) -> Vec<(&str, &str, Option<&str>, String)> {
        let each = self.0.kept.iter();
        each.map(|kept @ Kept { origin, .. }| {
            (&*origin.op, &*origin.module, origin.source.as_deref(), kept.why())
        })
        .collect()
    }

    fn summary(&self, plan: Option<&Plan>) -> String {
        plan.map_or_else(
            || self.0.summary(),
            |plan| summary::file("engine", "", plan.0.manifest()) + &self.0.details(),
        )
    }

    fn save(
        &self,
        py: Python<'_>,
        path: PathBuf,
        plan: Option<&Plan>,
        failure: Option<String>,
    ) -> PyResult<()> {
        let mut account = tch2trt_report::Account { failure, ..self.0.clone() };
        plan.inspect(|plan| account.add_engine(&plan.0));
        enter(py, || py.detach(|| account.save(&path)))
    }
}
