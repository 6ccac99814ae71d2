"""A random retina, healthy or diseased, as log reflectivity: 0 is the noise floor and about 1 the RPE."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from oct_despeckle.arrays import Floats
from oct_despeckle.simulation.fields import Fields, Grid, log_uniform, soft_step
from oct_despeckle.simulation.optics import displace

DISEASES = ("drusen", "cysts", "detachment", "foci", "gaps", "atrophy")

#: From the vitreous down: thickness in µm, reflectivity, and the strength of the layer's texture.
LAYERS = {
    "rnfl": (22, 0.60, 1.3),
    "gcl": (42, 0.35, 0.8),
    "ipl": (38, 0.46, 0.7),
    "inl": (34, 0.25, 0.9),
    "opl": (26, 0.43, 1.1),
    "onl": (65, 0.18, 0.4),
    "elm": (7, 0.46, 1.0),
    "myoid": (18, 0.20, 0.5),
    "ez": (15, 0.95, 1.8),
    "os": (13, 0.48, 1.0),
    "iz": (14, 0.88, 1.8),
    "subretinal": (7, 0.60, 1.0),
    "rpe": (19, 0.92, 1.5),
    "subrpe": (0, 0.48, 1.5),
    "bruch": (6, 0.72, 1.2),
    "capillaris": (20, 0.44, 1.4),
    "choroid": (220, 0.40, 0.9),
    "sclera": (0, 0.36, 0.6),
}
INNER = ("rnfl", "gcl", "ipl", "inl", "opl")
#: How much wider than the outer bands' edges the top of a layer is.
SOFTNESS = {
    "rnfl": 1.2,
    "gcl": 2,
    "ipl": 3,
    "inl": 2.5,
    "opl": 2,
    "onl": 2.5,
    "capillaris": 2.5,
    "choroid": 4,
    "sclera": 10,
}


@dataclass(frozen=True)
class Retina:
    """Reflectivity (scans, rows, columns), and the top of each layer in rows, (scans, 1, columns)."""

    reflectivity: Floats
    tops: dict[str, Floats]


class _Builder:
    """Holds the layers' thickness and reflectivity maps while the features of one eye are added to them."""

    def __init__(self, rng: np.random.Generator, grid: Grid) -> None:
        self.rng, self.grid, self.fields = rng, grid, Fields(rng, grid)
        self.y, self.z, self.x = grid.coordinates()
        size, spread, ripple = log_uniform(rng, 0.75, 1.3), log_uniform(rng, 0.015, 0.08), log_uniform(rng, 0.003, 0.06)
        self.thickness, self.level = {}, {}
        for name, (thickness, level, _) in LAYERS.items():
            variation = 0.1 * self.fields.sheet(1400) + ripple * self.fields.sheet(log_uniform(rng, 30, 200))
            self.thickness[name] = size * thickness * np.exp(rng.normal(0, 0.2) + variation)
            self.level[name] = (
                level + rng.normal(0, spread) + 0.05 * level * self.fields.sheet(log_uniform(rng, 150, 1200))
            )
        dimming = rng.uniform(0.65, 1.15)
        for name in (*INNER, "onl", "elm", "myoid"):
            self.level[name] *= dimming
        self.thickness["rnfl"] *= np.exp(0.5 * self.fields.sheet(1500))
        for faint, beside in (("elm", "myoid"), ("iz", "os"), ("subretinal", "rpe"), ("bruch", "capillaris")):
            self.fade(faint, beside, float(np.clip(rng.uniform(-0.8, 1.2), 0, 1)))
        self.fade("os", "iz", float(np.clip(rng.uniform(-0.3, 0.6), 0, 1)))
        self.transmission: Floats | float = 1.0
        self.sink: Floats = np.zeros_like(self.thickness["rnfl"])
        self.tops: dict[str, Floats] = {}
        self.bundles = (15.0, 300.0, 0.0)  # width, length and angle

    def fade(self, name: str, into: str, share: Floats | float) -> None:
        self.level[name] = self.level[name] + share * (self.level[into] - self.level[name])

    def patches(self, low_um: float, high_um: float, rarity: float) -> Floats:
        """Domes that are zero on most of the retina."""
        return np.maximum(self.fields.sheet(log_uniform(self.rng, low_um, high_um)) - rarity, 0)

    def between(self, top: Floats, bottom: Floats, edge_um: float = 6) -> Floats:
        return soft_step((self.z - top) / edge_um) * soft_step((bottom - self.z) / edge_um)

    def add_fovea(self, radius: Floats) -> None:
        width = self.rng.uniform(450, 900)
        pit = np.exp(-((radius / width) ** self.rng.uniform(1.6, 2.4)))
        for name in INNER:
            self.thickness[name] *= (1 - 0.97 * pit) * (1 + 0.3 * np.exp(-((radius / (3 * width)) ** 2)))
        self.thickness["rnfl"] = self.thickness["rnfl"] * (0.3 + np.tanh(radius / 2500)) + 4 * pit
        self.thickness["onl"] *= 1 + self.rng.uniform(0.2, 0.7) * pit
        self.thickness["os"] *= 1 + np.exp(-((radius / 250) ** 2))

    def add_nerve_head(self, radius: Floats) -> None:
        size = self.rng.uniform(600, 950)
        disc = soft_step((size - radius) / 90)
        for name in list(LAYERS)[1:-2]:
            self.thickness[name] *= 1 - disc
        self.thickness["rnfl"] = self.thickness["rnfl"] * (1 + 4 * np.exp(-radius / 1500)) + 200 * disc
        self.sink += self.rng.uniform(150, 550) * np.exp(-((radius / (0.6 * size)) ** 3))

    def fibre_angle(self) -> float:
        """Any angle, but often nearly across the scans, where a single scan shows a bundle as no more than a dot."""
        return self.rng.normal(0, 0.2) if self.rng.random() < 0.55 else self.rng.uniform(0, np.pi)

    def add_fibres(self, texture: float) -> None:
        """Nerve-fibre bundles are brighter than the glia between them, and bulge into the layer below."""
        rng, angle = self.rng, self.fibre_angle()
        self.bundles = (log_uniform(rng, 7, 30), log_uniform(rng, 90, 600), angle)
        bundles = self.fields.strands(*self.bundles) * np.exp(0.3 * self.fields.sheet(900)) * texture
        self.level["rnfl"] = self.level["rnfl"] + log_uniform(rng, 0.02, 0.09) * bundles
        bulge = np.minimum(self.thickness["rnfl"], self.thickness["gcl"]) * np.tanh(rng.uniform(0, 0.25) * bundles)
        self.thickness["rnfl"] = self.thickness["rnfl"] + bulge
        self.thickness["gcl"] = self.thickness["gcl"] - bulge

    def add_surface_disease(self, diseases: Collection[str]) -> None:
        if "drusen" in diseases:
            height = log_uniform(self.rng, 20, 90) * self.patches(60, 500, self.rng.uniform(0, 1.2))
            self.thickness["subrpe"] += height
            self.thickness["onl"] *= np.exp(-height / 120)
            self.level["subrpe"] += self.rng.uniform(-0.35, 0.1)
            self.fade("ez", "os", np.tanh(height / 60) * self.rng.random())
        if "detachment" in diseases:
            height = log_uniform(self.rng, 40, 180) * self.patches(300, 1200, self.rng.uniform(-0.3, 0.8))
            self.thickness["subretinal"] += height
            self.level["subretinal"] += np.tanh(height / 15) * (self.rng.uniform(0, 0.5) - self.level["subretinal"])
        if "gaps" in diseases:
            gap = np.tanh(8 * self.patches(40, 500, self.rng.uniform(0.2, 1.2)))
            self.fade("elm", "onl", np.maximum(gap * self.rng.integers(2), np.tanh(8 * self.patches(40, 400, 1))))
            for name in ("ez", "os", "iz"):
                self.fade(name, "myoid", gap * self.rng.uniform(0.6, 1))
        if "atrophy" in diseases:
            loss = np.tanh(4 * self.patches(300, 1200, self.rng.uniform(0.2, 1)))
            for name in ("onl", "elm", "myoid", "ez", "os", "iz", "subretinal", "rpe"):
                self.thickness[name] *= 1 - self.rng.uniform(0.7, 1) * loss
            self.transmission = 1 + loss * (self.rng.uniform(0.4, 1.1) + 0.15 * self.fields.sheet(50))
        if "cysts" in diseases:
            swelling = self.patches(500, 1200, -0.3)
            self.thickness["inl"] *= 1 + swelling
            self.thickness["onl"] *= 1 + swelling

    def place_layers(self, bruch_um: float) -> None:
        """Each layer rests on the one below. The inner retina is soft, so it evens out the bumps beneath it."""
        names = list(LAYERS)
        top = bruch_um + self.sink + sum(self.thickness[name] for name in names[names.index("bruch") :])
        give = self.rng.uniform(20, 70) / self.grid.lateral_um
        for name in reversed(names):
            rest = gaussian_filter1d(top, give, mode="nearest") if name in (*INNER[1:], "onl") else top
            top = self.tops[name] = np.minimum(rest - self.thickness[name], top)

    def stack_layers(self) -> tuple[Floats, Floats]:
        """The layers' reflectivity and their texture strength. Edges are sharper in some eyes than in others."""
        image, strength = np.zeros(self.grid.shape, np.float32), np.zeros(self.grid.shape, np.float32)
        above: Floats | float = 0.0
        texture_above, edge = 0.0, max(log_uniform(self.rng, 3, 7), 0.6 * self.grid.axial_um)
        for name in LAYERS:
            softness = SOFTNESS.get(name, 1)
            step = soft_step((self.z - self.tops[name]) / np.float32(edge * softness * self.rng.uniform(0.8, 1.3)))
            image += step * (self.level[name] - above)
            strength += step * (LAYERS[name][2] - texture_above)
            above, texture_above = self.level[name], LAYERS[name][2]
        # Light that scatters more than once gives each bright band a skirt, mostly below it.
        width = self.rng.uniform(8, 18) / self.grid.axial_um
        skirt = displace(gaussian_filter1d(image, width, axis=1), np.array(0.4 * width))
        return image + self.rng.uniform(0, 0.5) * np.maximum(skirt - image, 0), strength

    def add_reflex(self, image: Floats) -> None:
        """The surface shines, most where it is level and mirrors the beam, as at the bottom of the fovea."""
        rng, surface = self.rng, self.tops["rnfl"]
        slope = np.gradient(surface, axis=-1) / self.grid.lateral_um
        mirror = np.exp(-((slope / rng.uniform(0.02, 0.08)) ** 2)) * np.exp(-self.thickness["gcl"] / 12)
        shine = max(rng.uniform(-0.1, 0.18), 0) * (1 + 0.4 * self.fields.sheet(60)) + rng.uniform(0, 0.7) * mirror
        image += shine * np.exp(-(((self.z - surface - 3) / max(rng.uniform(4, 8), self.grid.axial_um)) ** 2))

    def add_texture(self, image: Floats, strength: Floats, texture: float) -> None:
        rng, amount = self.rng, texture * log_uniform(self.rng, 0.008, 0.035)
        for depth_um, share in ((6, 1), (14, 0.7), (45, 0.35)):
            grain = self.fields.solid(depth_um * rng.uniform(0.7, 1.4), depth_um * log_uniform(rng, 2, 7))
            image += (
                amount * share * rng.uniform(0.4, 1.2) * (strength + 0.1) * (grain + rng.uniform(0, 0.25) * grain**2)
            )
        capillaries = np.maximum(self.fields.solid(log_uniform(rng, 7, 14), log_uniform(rng, 14, 40)) - 1.5, 0)
        image += rng.uniform(0, 0.1) * capillaries * self.between(self.tops["gcl"], self.tops["onl"])
        mosaic = self.fields.sheet(log_uniform(rng, 12, 45))  # clumps of cones make the ellipsoid zone grainy
        image += texture * log_uniform(rng, 0.008, 0.05) * mosaic * self.between(self.tops["ez"], self.tops["os"])

    def band(self, centre: Floats, half_width_um: float) -> Floats:
        return np.exp(-np.minimum(((self.z - centre) / half_width_um) ** 2, 20))

    def add_ridges(self, image: Floats, texture: float) -> None:
        """Bundles deep in a thick fibre layer, and oriented texture in a layer or two elsewhere, as in Henle's."""
        rng, top, bottom = self.rng, self.tops["rnfl"], self.tops["gcl"]
        depth = top + (bottom - top) * rng.uniform(0.3, 0.9)
        deep = self.fields.strands(*self.bundles) * np.tanh((bottom - top) / 30)
        image += texture * log_uniform(rng, 0.015, 0.06) * deep * self.band(depth, rng.uniform(8, 16))
        for layer in rng.choice(list(LAYERS)[1:-1], 2):
            ridges = self.fields.strands(log_uniform(rng, 8, 50), log_uniform(rng, 60, 500), self.fibre_angle())
            band = self.band(self.tops[layer] + rng.uniform(0, 20), log_uniform(rng, 7, 30))
            image += texture * log_uniform(rng, 0.003, 0.03) * ridges * band

    def add_capillaries(self, image: Floats) -> None:
        """Three nets, on either side of the inner nuclear layer and among the ganglion cells, with faint shadows."""
        rng, brightness, shade = self.rng, log_uniform(self.rng, 0.02, 0.18), log_uniform(self.rng, 0.003, 0.04)
        for layer in ("gcl", "inl", "opl"):
            net = self.fields.net(log_uniform(rng, 70, 260), log_uniform(rng, 8, 18))
            net *= np.tanh(self.thickness["inl"] / 20) ** 2  # the fovea has none
            depth = self.tops[layer] + rng.uniform(0, 12) + 6 * self.fields.sheet(150)
            image += brightness * net * self.band(depth, rng.uniform(6, 12))
            image *= 1 - shade * net * soft_step((self.z - depth - 15) / 10)

    def add_choroid(self, image: Floats) -> None:
        """Small vessels under the capillaris, large ones deeper, and the light running out."""
        rng, top, bottom = self.rng, self.tops["choroid"], self.tops["sclera"]
        stretch, contrast = log_uniform(rng, 1.6, 4), rng.uniform(0.04, 0.12)
        for start, end, depth_um in ((top, top + 0.35 * (bottom - top), 16), (top + 30, bottom + 60, 50)):
            size = depth_um * log_uniform(rng, 0.7, 1.4)
            stroma = self.fields.solid(size, size * stretch)
            # Dark vessels are wide and even, and the bright tissue between them is narrow.
            image += contrast * (np.logaddexp(0, 2 * stroma) / 1.2 - 1) * self.between(start, end, depth_um)
        image *= np.exp(-np.maximum(self.z - top, 0) / log_uniform(rng, 140, 600))
        image *= 1 + (self.transmission - 1) * soft_step((self.z - top) / 15)

    def add_vessels(self, image: Floats) -> None:
        """Vessels run along the zero lines of smooth fields, and each casts a shadow."""
        rng = self.rng
        for calibre_um in (log_uniform(rng, 25, 70), log_uniform(rng, 10, 25)):
            vessel = self.fields.net(log_uniform(rng, 400, 1500), calibre_um)
            vessel *= np.tanh(self.thickness["gcl"] / 25)
            centre = self.tops["gcl"] + rng.uniform(-5, 25)
            image += rng.uniform(0.05, 0.3) * vessel * np.exp(-(((self.z - centre) / (0.6 * calibre_um)) ** 2))
            image *= 1 - log_uniform(rng, 0.03, 0.5) * vessel * soft_step((self.z - centre - calibre_um) / 15)
        streaks = log_uniform(rng, 0.004, 0.04) * self.fields.sheet(log_uniform(rng, 12, 80))
        image *= np.exp(streaks + rng.uniform(0, 0.12) * self.fields.sheet(1800))

    def add_vitreous(self, image: Floats) -> None:
        rng, surface = self.rng, self.tops["rnfl"]
        vitreous = soft_step((surface - self.z) / 8)
        image += log_uniform(rng, 0.001, 0.02) * vitreous * (1 + self.fields.solid(60, 300))
        if rng.random() < 0.3:
            strand = surface - np.maximum(rng.uniform(0, 200) + 70 * self.fields.sheet(1200), 0)
            visible = np.maximum(1 + self.fields.sheet(300), 0) * log_uniform(rng, 0.03, 0.2)
            image += visible * np.exp(-(((self.z - strand) / rng.uniform(5, 12)) ** 2))

    def add_solid_disease(self, image: Floats, diseases: Collection[str]) -> None:
        rng = self.rng
        if "cysts" in diseases:
            size = log_uniform(rng, 25, 110)
            inside = self.between(self.tops["inl"], self.tops["elm"] - 15, 12)
            cysts = self.fields.solid(size, size * rng.uniform(1, 2.5)) - rng.uniform(0.2, 1.4) - 3 * (1 - inside)
            image += soft_step(cysts * size / 7) * (rng.uniform(0, 0.1) - image)
        if "foci" in diseases:
            size = log_uniform(rng, 12, 35)
            foci = np.maximum(self.fields.solid(size, 1.6 * size) - rng.uniform(2, 2.8), 0)
            image += rng.uniform(0.3, 0.7) * np.tanh(2.5 * foci) * self.between(self.tops["gcl"], self.tops["rpe"])


def draw_retina(
    rng: np.random.Generator,
    grid: Grid,
    *,
    bruch_row: float,
    region: str = "fovea",
    centre_um: tuple[float, float] = (0, 0),
    diseases: Collection[str] = (),
    texture: float = 1.0,
) -> Retina:
    """A flat retina around a `region` ("fovea" or "nerve_head") whose centre is at (y, x) = `centre_um`.

    `texture` scales the fine structure within its layers.
    """
    eye = _Builder(rng, grid)
    radius = np.hypot(eye.y - centre_um[0], eye.x - centre_um[1])
    {"fovea": eye.add_fovea, "nerve_head": eye.add_nerve_head}[region](radius)
    eye.add_fibres(texture)
    eye.add_surface_disease(diseases)
    eye.place_layers(bruch_row * grid.axial_um)
    image, strength = eye.stack_layers()
    eye.add_reflex(image)
    eye.add_texture(image, strength, texture)
    eye.add_ridges(image, texture)
    eye.add_capillaries(image)
    eye.add_choroid(image)
    eye.add_solid_disease(image, diseases)
    eye.add_vessels(image)
    eye.add_vitreous(image)
    return Retina(image, {name: top / grid.axial_um for name, top in eye.tops.items()})
