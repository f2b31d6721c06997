// The part of the shim for NVIDIA's ONNX parser. Its header is a package of its own, and may be missing.
#include "shim.h"

#if __has_include(<NvOnnxParser.h>)
#include <NvOnnxParser.h>

bool t2t_has_parser() { return true; }

char const* t2t_parser_parse(t2t_parser* opaque, char const* path) {
    auto* parser = reinterpret_cast<nvonnxparser::IParser*>(opaque);
    if (parser->parseFromFile(path, static_cast<int>(ILogger::Severity::kWARNING))) return nullptr;
    return parser->getNbErrors() > 0 ? parser->getError(0)->desc() : "it gave no reason";
}

void t2t_parser_destroy(t2t_parser* parser) { delete reinterpret_cast<nvonnxparser::IParser*>(parser); }

#else

bool t2t_has_parser() { return false; }
char const* t2t_parser_parse(t2t_parser*, char const*) { return "there is no parser"; }
void t2t_parser_destroy(t2t_parser*) {}

#endif
