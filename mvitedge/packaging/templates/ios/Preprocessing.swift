import Foundation

/// The same antialiased resize and centre crop as mvitedge. The fields are those of `preprocessing` in model.json.
struct Preprocessing: Decodable {
    let height: Int, width: Int, resizeHeight: Int, resizeWidth: Int
    let stretch: Bool
    let filter: String, cropRounding: String

    private typealias Taps = (first: Int, weights: [Double])

    /// From opaque RGBA pixels of any size to RGBA pixels of the model's size.
    func crop(rgba source: [UInt8], width sourceWidth: Int, height sourceHeight: Int) -> [UInt8] {
        let fitsWidth = resizeWidth * sourceHeight >= resizeHeight * sourceWidth
        let wide = stretch || fitsWidth ? resizeWidth : resizeHeight * sourceWidth / sourceHeight
        let high = stretch || !fitsWidth ? resizeHeight : resizeWidth * sourceHeight / sourceWidth
        let across = taps(sourceWidth, wide, width), down = taps(sourceHeight, high, height)
        let row = 4 * width
        let narrow = (0..<sourceHeight * row).map { (at: Int) -> UInt8 in
            mix(across[at % row / 4], source, start: at / row * 4 * sourceWidth + at % 4, stride: 4)
        }
        return (0..<height * row).map { (at: Int) -> UInt8 in mix(down[at / row], narrow, start: at % row, stride: row) }
    }

    private func mix(_ taps: Taps, _ values: [UInt8], start: Int, stride: Int) -> UInt8 {
        var sum = 0.0
        for (step, weight) in taps.weights.enumerated() { sum += weight * Double(values[start + (taps.first + step) * stride]) }
        return UInt8(clamping: Int(sum.rounded()))
    }

    private func taps(_ sourceSize: Int, _ resizedSize: Int, _ cropSize: Int) -> [Taps] {
        let spare = resizedSize - cropSize
        let offset = spare / 2 + (cropRounding == "even" && spare % 4 == 3 ? 1 : 0)
        let scale = Double(sourceSize) / Double(resizedSize)
        let blur = max(scale, 1)
        let reach: Double = blur * (filter == "bilinear" ? 1 : filter == "bicubic" ? 2 : 3)
        return (0..<cropSize).map { (index: Int) -> Taps in
            let centre = (Double(offset + index) + 0.5) * scale
            let first = max(0, Int((centre - reach).rounded())), end = min(sourceSize, Int((centre + reach).rounded()))
            let weights = (first..<end).map { (at: Int) -> Double in weight(abs(Double(at) + 0.5 - centre) / blur) }
            let total = weights.reduce(0, +)
            let one = Double(1 << 22)  // weights are rounded to this fixed point, as Pillow rounds them
            return (first, weights.map { (weight: Double) -> Double in (weight / total * one).rounded() / one })
        }
    }

    private func weight(_ x: Double) -> Double {
        if filter == "bilinear" { return 1 - x }
        let square = x * x, angle = Double.pi * x
        if filter == "bicubic" {
            let near: Double = (1.5 * x - 2.5) * square + 1, far: Double = (2.5 - 0.5 * x) * square - 4 * x + 2
            return x < 1 ? near : far
        }
        return x == 0 ? 1 : 3 * sin(angle) * sin(angle / 3) / (angle * angle)
    }
}
