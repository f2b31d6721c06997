//! A graph in fp32 in place of bf16.

use crate::proto::{AttributeProto, DataType, GraphProto, NodeProto};

/// The weights keep their values, and nothing that is computed is rounded to bf16.
pub(crate) fn bf16_to_fp32(main: &mut GraphProto) {
    let narrow = i32::from(DataType::Bfloat16);
    let wide = i32::from(DataType::Float);
    main.visit_graphs(&mut |graph| {
        let infos = graph.input.iter_mut().chain(&mut graph.output).chain(&mut graph.value_info);
        let types = infos.filter_map(|info| info.r#type.as_mut()?.tensor_type.as_mut());
        types.filter(|ty| ty.elem_type == narrow).for_each(|ty| ty.elem_type = wide);
        let casts = graph.node.iter_mut().filter(|node| node.op_type == "Cast");
        let targets = casts.flat_map(|node| &mut node.attribute).filter(|to| to.i == Some(narrow.into()));
        targets.for_each(|to| to.i = Some(wide.into()));
    });
    let mut casts = Vec::new();
    for tensor in main.initializer.iter_mut().filter(|tensor| tensor.data_type == narrow) {
        let stored = format!("{} in bf16", tensor.name);
        casts.push(NodeProto {
            op_type: "Cast".into(),
            output: vec![std::mem::replace(&mut tensor.name, stored.clone())],
            input: vec![stored],
            attribute: vec![AttributeProto::int("to", wide)],
            ..NodeProto::default()
        });
    }
    main.node.splice(..0, casts);
}
