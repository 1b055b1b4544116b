// The operations that onnx-mlir leaves in its loops: globals, copies and the entry point.
// expect: 3020
module attributes {"onnx-mlir.symbol-postfix" = "model"} {
  func.func @helper() {
    return
  }
  func.func @main_graph() -> (i32 {onnx.name = "y"}) attributes {llvm.emit_c_interface} {
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %elements = arith.constant 2 : i64
    %bytes = arith.constant 16 : i64
    %weights = "krnl.global"() {name = "constant_0", shape = [2, 2], value = dense<[[10, 20], [30, 40]]> : tensor<2x2xui32>} : () -> memref<2x2xui32>
    %scale = "krnl.global"() {name = "constant_1", shape = [], value = dense<100> : tensor<i32>} : () -> memref<i32>
    %whole = memref.alloc() {alignment = 16 : i64} : memref<4xui32>
    %part = memref.alloc() : memref<5xui32>
    "krnl.memcpy"(%whole, %weights, %bytes) : (memref<4xui32>, memref<2x2xui32>, i64) -> ()
    "krnl.memcpy"(%part, %whole, %elements, %c2, %c1) : (memref<5xui32>, memref<4xui32>, i64, index, index) -> ()
    %u = affine.load %part[3] : memref<5xui32>
    %v = affine.load %part[2] : memref<5xui32>
    %a = builtin.unrealized_conversion_cast %u : ui32 to i32
    %b = builtin.unrealized_conversion_cast %v : ui32 to i32
    %hundred = affine.load %scale[] : memref<i32>
    %scaled = arith.muli %a, %hundred : i32
    %sum = arith.addi %scaled, %b : i32
    return %sum : i32
  }
  "krnl.entry_point"() {func = @main_graph, numInputs = 0 : i32, numOutputs = 1 : i32, signature = "[]\00@[ { \22type\22 : \22i32\22 } ]\00"} : () -> ()
}
