// The printers and the clock of mlir-runner's libraries, C's mathematics, and vectors.
func.func private @printMemrefF64(memref<*xf64>)
func.func private @printMemrefI64(memref<*xi64>)
func.func private @printMemrefInd(memref<*xindex>)
func.func private @printMemrefF16(memref<*xf16>) attributes {llvm.emit_c_interface}
func.func private @printMemref1dI8(memref<3xi8>) attributes {llvm.emit_c_interface}
func.func private @printMemrefShapeF64(memref<*xf64>) attributes {llvm.emit_c_interface}
func.func private @printI64(i64)
func.func private @printU64(i64)
func.func private @printF32(f32)
func.func private @printF64(f64)
func.func private @printOpen()
func.func private @printClose()
func.func private @printComma()
func.func private @printNewline()
func.func private @rtclock() -> f64
func.func private @sqrtf(f32) -> f32
func.func private @pow(f64, f64) -> f64
memref.global "private" @doubles : memref<2x1x3xf64> = dense<[[[1.0e-7, 123456789.0, -0.5]], [[100.0, 0.1, 3.0]]]>
memref.global "private" constant @long : memref<i64> = dense<-5000000000>
memref.global "private" constant @sizes : memref<2xindex> = dense<"0x0300000000000000FFFFFFFFFFFFFFFF">
memref.global "private" constant @letters : memref<3xi8> = dense<[97, 98, 99]>
memref.global "private" constant @halves : memref<2xf16> = dense_resource<halves>

func.func @main() {
  %start = call @rtclock() : () -> f64
  %doubles = memref.get_global @doubles : memref<2x1x3xf64>
  %a = memref.cast %doubles : memref<2x1x3xf64> to memref<*xf64>
  call @printMemrefF64(%a) : (memref<*xf64>) -> ()
  %long = memref.get_global @long : memref<i64>
  %b = memref.cast %long : memref<i64> to memref<*xi64>
  call @printMemrefI64(%b) : (memref<*xi64>) -> ()
  %sizes = memref.get_global @sizes : memref<2xindex>
  %c = memref.cast %sizes : memref<2xindex> to memref<*xindex>
  call @printMemrefInd(%c) : (memref<*xindex>) -> ()
  %halves = memref.get_global @halves : memref<2xf16>
  %d = memref.cast %halves : memref<2xf16> to memref<*xf16>
  call @printMemrefF16(%d) : (memref<*xf16>) -> ()
  %letters = memref.get_global @letters : memref<3xi8>
  call @printMemref1dI8(%letters) : (memref<3xi8>) -> ()
  call @printMemrefShapeF64(%a) : (memref<*xf64>) -> ()

  %minus = arith.constant -3 : i64
  %two = arith.constant 2.0 : f32
  %half = arith.constant 0.5 : f64
  %root = call @sqrtf(%two) : (f32) -> f32
  %power = call @pow(%half, %half) : (f64, f64) -> f64
  call @printOpen() : () -> ()
  call @printI64(%minus) : (i64) -> ()
  call @printComma() : () -> ()
  call @printU64(%minus) : (i64) -> ()
  call @printComma() : () -> ()
  call @printF32(%root) : (f32) -> ()
  call @printComma() : () -> ()
  call @printF64(%power) : (f64) -> ()
  call @printClose() : () -> ()
  call @printNewline() : () -> ()
  vector.print str "100% text\n"
  vector.print %root : f32 punctuation <comma>
  vector.print punctuation <newline>

  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %grid = memref.collapse_shape %doubles [[0, 1], [2]] : memref<2x1x3xf64> into memref<2x3xf64>
  %padded = vector.transfer_read %grid[%c0, %c1], %half : memref<2x3xf64>, vector<2x3xf64>
  vector.print %padded : vector<2x3xf64>
  %row = vector.extract %padded[1] : vector<3xf64> from vector<2x3xf64>
  %splat = vector.broadcast %power : f64 to vector<3xf64>
  %changed = vector.insert %half, %splat[0] : f64 into vector<3xf64>
  %fused = vector.fma %row, %changed, %row : vector<3xf64>
  vector.transfer_write %fused, %grid[%c0, %c1] : vector<3xf64>, memref<2x3xf64>
  %loaded = vector.load %grid[%c0, %c0] : memref<2x3xf64>, vector<3xf64>
  %steps = arith.constant dense<[1.0, 2.0, 3.0]> : vector<3xf64>
  %sum = arith.addf %loaded, %steps : vector<3xf64>
  vector.store %sum, %grid[%c1, %c0] : memref<2x3xf64>, vector<3xf64>
  %total = vector.reduction <add>, %sum : vector<3xf64> into f64
  vector.print %total : f64
  call @printMemrefF64(%a) : (memref<*xf64>) -> ()

  %end = call @rtclock() : () -> f64
  %forwards = arith.cmpf oge, %end, %start : f64
  vector.print %forwards : i1
  return
}

{-#
  dialect_resources: {builtin: {halves: "0x02000000003E00C4"}}
#-}
