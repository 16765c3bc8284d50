package mvitedge

import kotlin.math.PI
import kotlin.math.abs
import kotlin.math.max
import kotlin.math.min
import kotlin.math.round
import kotlin.math.roundToInt
import kotlin.math.sin

private const val ONE = 1 shl 22 // weights are rounded to this fixed point, as Pillow rounds them

/** The same antialiased resize and centre crop as mvitedge. The fields are those of `preprocessing` in model.json. */
class Preprocessing(
    val height: Int, val width: Int, val resizeHeight: Int, val resizeWidth: Int,
    val stretch: Boolean, val filter: String, val cropRounding: String,
) {
    private class Taps(val first: Int, val weights: DoubleArray) {
        inline fun mix(valueAt: (Int) -> Int): Int {
            var sum = 0.0
            for (step in weights.indices) sum += weights[step] * valueAt(first + step)
            return sum.roundToInt().coerceIn(0, 255)
        }
    }

    /** From ARGB pixels to RGB planes in 0..1 (3 x height x width). Transparency is laid on white. */
    fun planes(argb: IntArray, sourceWidth: Int, sourceHeight: Int): FloatArray {
        val fitsWidth = resizeWidth.toLong() * sourceHeight >= resizeHeight.toLong() * sourceWidth
        val wide = if (stretch || fitsWidth) resizeWidth else resizeHeight * sourceWidth / sourceHeight
        val high = if (stretch || !fitsWidth) resizeHeight else resizeWidth * sourceHeight / sourceWidth
        val across = taps(sourceWidth, wide, width)
        val down = taps(sourceHeight, high, height)
        val planes = FloatArray(3 * height * width)
        for (channel in 0..2) {
            fun onWhite(pixel: Int) = 255 - ((255 - (pixel shr (16 - 8 * channel) and 255)) * (pixel ushr 24) + 127) / 255
            val narrow = IntArray(sourceHeight * width) { at -> across[at % width].mix { onWhite(argb[at / width * sourceWidth + it]) } }
            for (at in 0 until height * width) {
                planes[channel * height * width + at] = down[at / width].mix { narrow[it * width + at % width] } / 255f
            }
        }
        return planes
    }

    private fun taps(sourceSize: Int, resizedSize: Int, cropSize: Int): List<Taps> {
        val spare = resizedSize - cropSize
        val offset = spare / 2 + if (cropRounding == "even" && spare % 4 == 3) 1 else 0
        val scale = sourceSize.toDouble() / resizedSize
        val blur = max(scale, 1.0)
        val reach = blur * when (filter) { "bilinear" -> 1; "bicubic" -> 2; else -> 3 }
        return List(cropSize) { index ->
            val centre = (offset + index + 0.5) * scale
            val first = max(0, (centre - reach).roundToInt())
            val weights = DoubleArray(min(sourceSize, (centre + reach).roundToInt()) - first) { weight(abs(first + it + 0.5 - centre) / blur) }
            val total = weights.sum()
            Taps(first, DoubleArray(weights.size) { round(weights[it] / total * ONE) / ONE })
        }
    }

    private fun weight(x: Double) = when (filter) {
        "bilinear" -> 1 - x
        "bicubic" -> if (x < 1) (1.5 * x - 2.5) * x * x + 1 else ((2.5 - 0.5 * x) * x - 4) * x + 2
        else -> if (x == 0.0) 1.0 else 3 * sin(PI * x) * sin(PI * x / 3) / (PI * PI * x * x)
    }
}
