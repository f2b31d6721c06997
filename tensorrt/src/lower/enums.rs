//! The network's enums as TensorRT's.

use tch2trt_network::layer::{Activation, Binary, Coordinates, Interpolation, Outside, Reduce, Unary};

use crate::shim::sys;

macro_rules! mappings {
    ($($name:ident: $ours:ident => $theirs:ident { $($from:ident => $to:ident),* $(,)? })*) => {$(
        pub(super) fn $name(value: $ours) -> sys::$theirs {
            match value {
                $($ours::$from => sys::$theirs::$to,)*
            }
        }
    )*};
}

mappings! {
    unary: Unary => UnaryOperation {
        Exp => kEXP, Log => kLOG, Sqrt => kSQRT, Recip => kRECIP, Abs => kABS, Neg => kNEG,
        Sin => kSIN, Cos => kCOS, Tan => kTAN, Sinh => kSINH, Cosh => kCOSH,
        Asin => kASIN, Acos => kACOS, Atan => kATAN, Asinh => kASINH, Acosh => kACOSH, Atanh => kATANH,
        Ceil => kCEIL, Floor => kFLOOR, Erf => kERF, Not => kNOT, Sign => kSIGN, Round => kROUND,
        IsInf => kISINF, IsNan => kISNAN,
    }
    binary: Binary => ElementWiseOperation {
        Add => kSUM, Sub => kSUB, Mul => kPROD, Div => kDIV, FloorDiv => kFLOOR_DIV, Pow => kPOW,
        Min => kMIN, Max => kMAX, And => kAND, Or => kOR, Xor => kXOR,
        Equal => kEQUAL, Greater => kGREATER, Less => kLESS,
    }
    reduce: Reduce => ReduceOperation { Sum => kSUM, Prod => kPROD, Max => kMAX, Min => kMIN, Mean => kAVG }
    interpolation: Interpolation => InterpolationMode { Nearest => kNEAREST, Linear => kLINEAR, Cubic => kCUBIC }
    coordinates: Coordinates => ResizeCoordinateTransformation {
        AlignCorners => kALIGN_CORNERS, Asymmetric => kASYMMETRIC, HalfPixel => kHALF_PIXEL,
    }
    outside: Outside => SampleMode { Fill => kFILL, Clamp => kCLAMP, Reflect => kREFLECT, Wrap => kWRAP }
}

/// The type, alpha and beta.
pub(super) fn activation(activation: Activation) -> (sys::ActivationType, f64, f64) {
    use sys::ActivationType as Type;
    match activation {
        Activation::Relu => (Type::kRELU, 0.0, 0.0),
        Activation::Sigmoid => (Type::kSIGMOID, 0.0, 0.0),
        Activation::Tanh => (Type::kTANH, 0.0, 0.0),
        Activation::LeakyRelu { alpha } => (Type::kLEAKY_RELU, alpha, 0.0),
        Activation::Elu { alpha } => (Type::kELU, alpha, 0.0),
        Activation::Clip { min, max } => (Type::kCLIP, min, max),
        Activation::HardSigmoid { alpha, beta } => (Type::kHARD_SIGMOID, alpha, beta),
        Activation::GeluErf => (Type::kGELU_ERF, 0.0, 0.0),
        Activation::GeluTanh => (Type::kGELU_TANH, 0.0, 0.0),
    }
}
