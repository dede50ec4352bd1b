func.func @tiled(%a: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %n = tensor.dim %a, %c0 : tensor<?xf32>
  %0 = scf.for %i = %c0 to %n step %c4 iter_args(%acc = %a) -> (tensor<?xf32>) {
    %size = affine.min affine_map<(d0)[s0] -> (4, s0 - d0)>(%i)[%n]
    %tile = tensor.extract_slice %acc[%i] [%size] [1] : tensor<?xf32> to tensor<?xf32>
    %exp = math.exp %tile : tensor<?xf32>
    %next = tensor.insert_slice %exp into %acc[%i] [%size] [1] : tensor<?xf32> into tensor<?xf32>
    scf.yield %next : tensor<?xf32>
  }
  return %0 : tensor<?xf32>
}
// -----
func.func @growing(%start: tensor<2xi32>) -> tensor<?xi32> {
  %a = tensor.cast %start : tensor<2xi32> to tensor<?xi32>
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %0 = scf.for %i = %c0 to %c3 step %c1 iter_args(%acc = %a) -> (tensor<?xi32>) : i32 {
    %one = tensor.from_elements %i : tensor<1xi32>
    %next = tensor.concat dim(0) %acc, %one : (tensor<?xi32>, tensor<1xi32>) -> tensor<?xi32>
    scf.yield %next : tensor<?xi32>
  }
  return %0 : tensor<?xi32>
}
// -----
func.func @doubling(%start: tensor<3xf32>) -> tensor<?xf32> {
  %a = tensor.cast %start : tensor<3xf32> to tensor<?xf32>
  %c0 = arith.constant 0 : index
  %c20 = arith.constant 20 : index
  %0 = scf.while (%x = %a) : (tensor<?xf32>) -> tensor<?xf32> {
    %n = tensor.dim %x, %c0 : tensor<?xf32>
    %small = arith.cmpi slt, %n, %c20 : index
    scf.condition(%small) %x : tensor<?xf32>
  } do {
  ^bb0(%y: tensor<?xf32>):
    %z = tensor.concat dim(0) %y, %y : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    scf.yield %z : tensor<?xf32>
  }
  return %0 : tensor<?xf32>
}
// -----
func.func @branches(%a: tensor<?xf32>, %k: tensor<i32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %x = tensor.extract %k[] : tensor<i32>
  %zero = arith.constant 0 : i32
  %positive = arith.cmpi sgt, %x, %zero : i32
  %0 = scf.if %positive -> (tensor<?xf32>) {
    %both = tensor.concat dim(0) %a, %a : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    scf.yield %both : tensor<?xf32>
  } else {
    scf.yield %a : tensor<?xf32>
  }
  %i = arith.index_castui %positive : i1 to index
  %1 = scf.index_switch %i -> tensor<?xf32>
  case 1 {
    %n = arith.negf %a : tensor<?xf32>
    scf.yield %n : tensor<?xf32>
  }
  case 0 {
    %m = math.absf %a : tensor<?xf32>
    scf.yield %m : tensor<?xf32>
  }
  default {
    scf.yield %a : tensor<?xf32>
  }
  return %0, %1 : tensor<?xf32>, tensor<?xf32>
}
// -----
func.func @forall(%a: tensor<4x6xf32>) -> tensor<4x6xf32> {
  %e = tensor.empty() : tensor<4x6xf32>
  %0 = scf.forall (%i, %j) = (0, 0) to (4, 6) step (2, 3) shared_outs(%o = %e) -> (tensor<4x6xf32>) {
    %tile = tensor.extract_slice %a[%i, %j] [2, 3] [1, 1] : tensor<4x6xf32> to tensor<2x3xf32>
    %into = tensor.extract_slice %o[%i, %j] [2, 3] [1, 1] : tensor<4x6xf32> to tensor<2x3xf32>
    %n = linalg.map { arith.negf } ins(%tile : tensor<2x3xf32>) outs(%into : tensor<2x3xf32>)
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %n into %o[%i, %j] [2, 3] [1, 1] : tensor<2x3xf32> into tensor<4x6xf32>
    }
  }
  return %0 : tensor<4x6xf32>
}
// -----
util.global private @bias = dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
func.func private @add(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %0 = arith.addf %a, %b : tensor<?xf32>
  return %0 : tensor<?xf32>
}
func.func @calls(%a: tensor<3xf32>, %b: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %bias = util.global.load immutable @bias : tensor<3xf32>
  %x = tensor.cast %a : tensor<3xf32> to tensor<?xf32>
  %y = tensor.cast %bias : tensor<3xf32> to tensor<?xf32>
  %0 = call @add(%x, %y) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %1 = func.call @add(%b, %b) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %0, %1 : tensor<?xf32>, tensor<?xf32>
}
// -----
func.func @size_from_data(%a: tensor<?xf32>, %k: tensor<i32>) -> tensor<?xf32> {
  %x = tensor.extract %k[] : tensor<i32>
  %three = arith.constant 3 : i32
  %y = arith.andi %x, %three : i32
  %z = arith.addi %y, %three : i32
  %n = arith.index_cast %z : i32 to index
  %0 = tensor.extract_slice %a[0] [%n] [1] : tensor<?xf32> to tensor<?xf32>
  return %0 : tensor<?xf32>
}
