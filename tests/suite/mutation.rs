//! Writes in place, and through views.

use crate::support::{Case, check_all};

#[test]
fn a_write_reaches_the_base_and_every_other_view() {
    check_all(&[
        (
            "2..5x4",
            "y = a + 1\ncolumns, row = y.t(), y[0]\ny[1:].mul_(3)\ncolumns[1].neg_()\nreturn y, columns, row",
        ),
        ("2..5x6", "y = a * 2\ny.view([-1, 2, 3]).permute([2, 0, 1])[1:, :, 0].add_(a[:, 0])\nreturn y"),
        ("2..5x6", "y = a * 2\ny[:, 1::2].zero_()\nreturn y"),
        (
            "2..5x6",
            "y = a * 2\nleft, right = y.chunk(2, 1)\nright.sigmoid_()\ny.narrow(1, 0, 1).exp_()\nreturn y, left",
        ),
        ("4x4", "y = a * 2\ny.diagonal().fill_(7)\ny.unbind(1)[2].relu_()\nreturn y"),
        ("3x1", "y = a * 2\nwide = y.expand([3, 4])\ny.add_(1)\nreturn wide"),
        ("3x4", "y = a * 2\ngrid = torch.meshgrid([a[0], y[0]], indexing='ij')[1]\ny.add_(1)\nreturn grid"),
    ]);
}

#[test]
fn whether_an_operator_copies_is_as_in_pytorch() {
    check_all(&[
        ("3x4", "y = a * 2\ny.reshape([-1]).add_(1)\nreturn y"),
        ("3x4", "y = a * 2\ncopy = y.t().reshape([-1]).add_(1)\nreturn y, copy"),
        ("3x4", "y = a.t() * 2\ncopy = y.contiguous().add_(1)\nreturn y, copy"),
        (
            "3x4",
            "y = a * 2\ny.contiguous().add_(1)\ny.to(6).mul_(3)\ny.to(5).zero_()\ny.clone().zero_()\nreturn y",
        ),
        ("3x4 3x4", "y = a * 2\ntorch.dropout(y, 0.5, False).add_(1)\ny.type_as(b).neg_()\nreturn y, b"),
        ("3x4", "y = a * 2\nz = torch.dropout_(y.flatten(), 0.5, False)\nz.add_(1)\nreturn y, z"),
        ("3x4", "y = a * 2\nsame = y.add(0)\ny.add_(1)\nreturn same, y.sum([0], True).sum([0], True).neg_()"),
    ]);
}

#[test]
fn constants_and_inputs_can_be_written_to() {
    check_all(&[
        (
            "1..3x4",
            "y = torch.zeros([2, 4])\ny[0].add_(1)\nbefore = y * a[0]\ny[1].copy_(a[0])\nreturn before, y",
        ),
        ("1..3x4", "before = a * 1\na[:, 0].add_(1)\nreturn before, a"),
        ("4:i32 4:bool 4:bool", "b &= c\nreturn a.clone().mul_(2), b"),
        ("4:f16 4", "a.clone().add_(b)"),
        ("4 4", "y = torch.empty([4])\ntorch.mul(a, b, out=y)\nreturn y"),
    ]);
}

#[test]
fn reshaping_in_place_changes_one_tensor_object() {
    check_all(&[
        ("3x4", "y = a * 2\nrow = y[0]\ny.unsqueeze_(0).transpose_(1, 2)\ny.add_(1)\nreturn y, row"),
        (
            "3x4",
            "y = a * 2\nsame, other = y.contiguous(), y.view([3, 4])\nsame.unsqueeze_(0)\nreturn y, other",
        ),
        ("3x4", "y = a * 2\nsame, other = y.to(6), y.flatten()\ny.t_()\nreturn same, other"),
    ]);
}

#[test]
fn a_write_to_elements_that_share_memory_is_refused() {
    for view in ["y.expand([2, 4])", "y.unfold(0, 2, 1)"] {
        let report = Case::new("4", &format!("y = a * 2\n{view}[1].add_(1)\nreturn y")).refusal().to_string();
        assert!(report.contains("elements share memory"), "{report}");
    }
}

#[test]
fn a_copy_that_is_a_view_at_other_sizes_is_refused_only_if_that_shows() {
    let body = |made: &str, result: &str| format!("x = a * 1\ny = x.{made}\ny += 1\nreturn {result}");
    for (shape, made) in [
        ("1..4x3", "t().contiguous()"),
        ("1..2x3", "t().reshape(-1)"),
        ("1..4x3", "narrow(1, 0, 2).flatten()"),
    ] {
        assert!(
            Case::new(shape, &body(made, "x, y")).refusal().to_string().contains("a size is 1"),
            "{made}"
        );
        Case::new(shape, &body(made, "y")).check().unwrap();
    }
    for (shape, made) in [
        ("2..4x3", "t().contiguous()"),
        ("1..4x3x2", "transpose(1, 2).contiguous()"),
        ("1..2x3", "flatten()"),
    ] {
        Case::new(shape, &body(made, "x, y")).check().unwrap();
    }
}
