//! What it costs to print arrays that are on the device.

use nestrel::Arg;

use super::{entry, numbers, printed};

const SOURCE: &str = "
func.func private @printMemrefI32(memref<*xi32>)

func.func @doubled(%x: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xi32>
  affine.for %round = 0 to 3 {
    affine.for %i = 0 to %n {
      %v = affine.load %x[%i] : memref<?xi32>
      %w = arith.addi %v, %v : i32
      affine.store %w, %x[%i] : memref<?xi32>
    }
    %any = memref.cast %x : memref<?xi32> to memref<*xi32>
    func.call @printMemrefI32(%any) : (memref<*xi32>) -> ()
  }
  return
}

func.func @running(%x: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xi32>
  affine.for %i = 1 to %n {
    %before = affine.load %x[%i - 1] : memref<?xi32>
    vector.print %before : i32
    %v = affine.load %x[%i] : memref<?xi32>
    %sum = arith.addi %before, %v : i32
    affine.store %sum, %x[%i] : memref<?xi32>
  }
  return
}

func.func @first_two(%x: memref<?xi32>) {
  affine.for %i = 0 to 2 {
    %v = affine.load %x[%i] : memref<?xi32>
    vector.print %v : i32
  }
  return
}";

device_tests! {
    fn an_array_is_fetched_once_for_each_print(device) {
        let (kernel, device, x) = (entry(SOURCE, "doubled")?, &device.new_stream()?, numbers(300));
        let mut buffer = device.upload(&x)?;
        let text = printed(|| kernel.call(device, &mut [Arg::array_mut(&mut buffer)]))?;
        let rows: Vec<_> = text.lines().filter(|line| line.starts_with('[')).map(|line| line.replace("  ", " ")).collect();
        assert_eq!(rows, [2, 4, 8].map(|factor| format!("{:?}", Vec::from_iter(x.iter().map(|x| x * factor)))));
        assert_eq!((device.counters().launches, device.counters().downloads), (3, 3));
    }

    fn an_array_that_changes_is_read_afresh(device) {
        let (kernel, mut x) = (entry(SOURCE, "running")?, [1, 2, 3, 4, 5]);
        assert_eq!(printed(|| kernel.call(device, &mut [Arg::array_mut(&mut x)]))?, "1\n3\n6\n10\n");
    }

    fn a_glance_does_not_fetch_a_large_array(device) {
        let (kernel, device, x) = (entry(SOURCE, "first_two")?, &device.new_stream()?, numbers(1 << 20));
        let buffer = device.upload(&x)?;
        assert_eq!(printed(|| kernel.call(device, &mut [Arg::array(&buffer)]))?, format!("{}\n{}\n", x[0], x[1]));
        assert!(device.counters().downloaded_bytes < 1000);
    }
}
