//! The `tch2trt` command, with libtorch as its host.

fn main() {
    let status = tch2trt_command::run(tch2trt::__private::LIBTORCH, std::env::args_os(), None);
    // Everything has been written by now, and libtorch's destructors would take another 0.2 s.
    tch2trt_command::exit(status)
}
