"""Twenty small simulators from many fields, on which none of the library's constants was chosen.

Twelve have uniform inputs and eight have unbounded ones. Each feature of a table is divided by a fixed constant near
its standard deviation, so that all features weigh about the same in the error.
"""

import numpy as np
from cases import generated, trajectories
from scipy import integrate, special, stats

GRAVITY = 9.81
TAIL_TEST_RUNS = 20_000  # with unbounded inputs, rare draws carry much of the error


def lognormal(median, sigma):
    return stats.lognorm(sigma, scale=median)


def table(*features):
    """Stack (values, scale) pairs as the columns values / scale."""
    return np.column_stack([values / scale for values, scale in features])


def heat_exchanger(seed):
    """A scalar: the duty in kW of a counterflow exchanger, whose tube flow passes from laminar to turbulent."""
    tubes, viscosity, conductivity, prandtl, specific_heat = 40, 1e-3, 0.6, 7.0, 4180

    def simulate(p):
        tube_flow, shell_flow, diameter, length, fouling, shell_film, hot_inlet, cold_inlet = p.T
        reynolds = 4 * tube_flow / (tubes * np.pi * diameter * viscosity)
        laminar = np.cbrt(3.66**3 + 1.61**3 * reynolds * prandtl * diameter / length)
        turbulent = 0.023 * reynolds**0.8 * prandtl**0.4
        nusselt = laminar + np.clip((reynolds - 2300) / 1700, 0, 1) * (turbulent - laminar)
        resistance = diameter / (nusselt * conductivity) + fouling + 1 / (shell_film * shell_flow**0.6)
        cold_rate, hot_rate = specific_heat * tube_flow, 2100 * shell_flow
        smaller, larger = np.minimum(cold_rate, hot_rate), np.maximum(cold_rate, hot_rate)
        transfer_units = tubes * np.pi * diameter * length / (resistance * smaller)
        gain = transfer_units * special.exprel(-transfer_units * (1 - smaller / larger))
        return gain / (1 + gain) * smaller * (hot_inlet - cold_inlet) / 1000

    box = [(0.8, 4.0), (1.5, 5.0), (0.014, 0.022), (3, 6), (1e-4, 6e-4), (500, 900), (80, 120), (10, 30)]
    return generated(simulate, box, 35, seed)


def golf_drive(seed):
    """A scalar with 1% noise: the carry of a spinning golf ball in a wind."""
    radius, mass, step = 0.02135, 0.0459, 0.04

    def simulate(p):
        speed, angle, spin, wind, density, base_drag = p.T

        def acceleration(t, velocity):
            relative = velocity - wind
            spin_ratio = spin * np.exp(-t / 25) * radius / np.abs(relative)
            drag, lift = base_drag + 0.35 * spin_ratio, 0.5 * spin_ratio**0.4
            return density * np.pi * radius**2 / (2 * mass) * np.abs(relative) * relative * (1j * lift - drag)

        # Positions and velocities are complex: forward + i upward.
        velocity = speed * np.exp(1j * np.radians(angle))
        position, carry = np.zeros_like(velocity), np.zeros_like(speed)
        for t in np.arange(0, 12, step):
            midway = velocity + step / 2 * (acceleration(t, velocity) - 1j * GRAVITY)
            velocity = velocity + step * (acceleration(t + step / 2, midway) - 1j * GRAVITY)
            move = step * midway
            lands = (position.imag > 0) & (position.imag + move.imag <= 0)
            carry[lands] = position.real[lands] - position.imag[lands] * move.real[lands] / move.imag[lands]
            position = position + move
        return carry

    box = [(45, 80), (5, 25), (150, 550), (-10, 10), (1.0, 1.28), (0.18, 0.24)]
    return generated(simulate, box, 60, seed, noise=0.01)


def batch_reactor(seed):
    """A table: the hot spot and the yields of an exothermic reaction A → B → C in a cooled batch."""
    times = np.linspace(0, 6, 241)

    def simulate(p):
        first_rate, second_rate, activation, adiabatic_rise, cooling, jacket, start = p.T

        def slope(t, state):
            reactant, product, temperature = state
            arrhenius = 1 / 330 - 1 / temperature
            formed = first_rate * np.exp(activation * arrhenius) * reactant
            lost = second_rate * np.exp(9000 * arrhenius) * product
            return -formed, formed - lost, adiabatic_rise * (formed + 0.4 * lost) - cooling * (temperature - jacket)

        states = trajectories(slope, np.array([np.ones_like(start), np.zeros_like(start), start]), times)
        reactant, product, temperature = states.transpose(1, 0, 2)
        return table(
            (temperature.max(axis=1) - 300, 6.6),
            (times[temperature.argmax(axis=1)], 0.25),
            (product.max(axis=1), 0.061),
            (times[product.argmax(axis=1)], 1.3),
            (product[:, -1] / (1 - reactant[:, -1]), 0.14),
            (np.trapezoid(reactant, times), 0.47),
            (cooling * np.trapezoid(temperature - jacket[:, None], times), 11),
        )

    box = [(0.4, 0.9), (0.04, 0.12), (5500, 7500), (30, 60), (1.5, 3.5), (322, 336), (310, 325)]
    return generated(simulate, box, 120, seed)


def rectifier(seed):
    """A table: the ripple, currents and losses of a bridge rectifier, by backward Euler at 100 steps a half cycle."""
    steps, half_cycles = 100, 12

    def simulate(p):
        amplitude, frequency, capacitance, load, winding, inductance, diode_drop = p.T
        step = 1 / (2 * frequency * steps)
        sources = amplitude * np.abs(np.sin(np.pi * np.arange(1, steps * half_cycles + 1) / steps))[:, None]
        kept = 1 / (1 + step / (load * capacitance))
        impedance = inductance / step + winding + kept * step / capacitance
        currents, voltages = np.zeros((2, len(sources) + 1, len(p)))
        for k, source in enumerate(sources):
            drive = inductance / step * currents[k] + source - 2 * diode_drop - kept * voltages[k]
            currents[k + 1] = np.maximum(drive / impedance, 0)
            voltages[k + 1] = kept * (voltages[k] + step * currents[k + 1] / capacitance)
        current, voltage, source = currents[-steps:], voltages[-steps:], sources[-steps:]
        effective_current = np.sqrt(np.mean(current**2, axis=0))
        drawn_power = np.mean(source * current, axis=0)
        return table(
            (voltage.mean(axis=0), 2.4),
            (np.ptp(voltage, axis=0), 1.6),
            (currents.max(axis=0), 2.9),
            (current.max(axis=0), 0.85),
            (effective_current, 0.42),
            (np.mean(current > 0, axis=0), 0.068),
            (np.sqrt(2) * drawn_power / (amplitude * effective_current), 0.044),
            (np.mean(voltage**2, axis=0) / (load * drawn_power), 0.042),
            (voltages.max(axis=0) / amplitude, 0.14),
        )

    box = [(15, 24), (47, 63), (5e-4, 3e-3), (10, 50), (0.3, 1.5), (2e-4, 3e-3), (0.5, 1.0)]
    return generated(simulate, box, 80, seed)


def cruise_control(seed):
    """A table: how a car with a saturating, lagging PI throttle takes a new set speed, and then a hill."""
    step, set_speed, hill_start = 0.1, 25.0, 400
    times = step * np.arange(800)

    def simulate(p):
        mass, drag, top_force, lag, proportional, integral, grade, start = p.T
        speed, throttle = start, drag * start**2 / top_force
        stored = throttle
        errors, throttles = np.empty((2, len(times), len(p)))
        for k in range(len(times)):
            errors[k], throttles[k] = set_speed - speed, throttle
            demand = proportional * errors[k] + stored
            command = np.clip(demand, 0, 1)
            stored = stored + step * (integral * errors[k] + 0.2 * (command - demand))
            throttle = throttle + step * (command - throttle) / lag
            climbing = mass * GRAVITY * grade * (k >= hill_start)
            speed = speed + step * (top_force * throttle - drag * speed**2 - climbing) / mass
        on_flat, on_hill = errors[:hill_start], errors[hill_start:]
        return table(
            (times[np.argmax(on_flat < 0.1 * on_flat[0], axis=0)], 0.87),
            (-on_flat.min(axis=0) / on_flat[0], 0.15),
            (times[on_hill.argmax(axis=0)], 0.88),
            (step * np.abs(on_flat).sum(axis=0), 12),
            (on_hill.max(axis=0), 0.3),
            (step * np.abs(on_hill).sum(axis=0), 3.5),
            (throttles.max(axis=0), 0.16),
            (np.abs(np.diff(throttles, axis=0)).sum(axis=0), 0.47),
        )

    box = [(1100, 1900), (0.4, 0.8), (2200, 3600), (0.3, 1.2), (0.1, 0.4), (0.02, 0.08), (0.01, 0.06), (18, 23)]
    return generated(simulate, box, 150, seed)


def battery(seed):
    """0.3% noise: the voltage of a lithium-ion cell over a discharge and the rest after it."""
    hours, load_hours = np.linspace(0, 1, 90), 0.7

    def simulate(p):
        current, capacity, start, resistance, exchange_current, diffusion_hours, temperature = p.T[..., None]
        warmth = np.exp(3500 * (1 / 298 - 1 / temperature))
        loaded = np.minimum(hours, load_hours)
        relaxation = diffusion_hours / warmth
        depletion = 0.4 * relaxation * -np.expm1(-loaded / relaxation) * np.exp((loaded - hours) / relaxation)
        surface = start - current / capacity * (loaded + depletion)
        open_circuit = 3.45 + 0.3 * surface + 0.42 * surface**3 - 0.7 * np.exp(-12 * surface)
        open_circuit += 0.03 * np.tanh((surface - 0.55) / 0.04)
        flowing = current * (hours <= load_hours)
        activation = 1.72e-4 * temperature * np.arcsinh(flowing / (2 * exchange_current * warmth))
        return open_circuit - activation - resistance * flowing

    box = [(1.5, 3.0), (2.8, 3.4), (0.85, 1.0), (0.02, 0.07), (0.5, 2.5), (0.04, 0.15), (278, 313)]
    return generated(simulate, box, 50, seed, noise=0.003)


def mirror_coating(seed):
    """The reflectance spectrum of eleven dielectric layers on glass, by transfer matrices."""
    wavelengths, glass = np.linspace(400, 900, 120), 1.52

    def simulate(p):
        high, low, *thicknesses = p.T[..., None]
        electric, magnetic = 1.0, glass
        for layer, thickness in enumerate(thicknesses):
            index = (low if layer % 2 else high) + 8000 / wavelengths**2
            phase = 2 * np.pi * index * thickness / wavelengths
            cos, sin = np.cos(phase), 1j * np.sin(phase)
            electric, magnetic = cos * electric + sin * magnetic / index, sin * index * electric + cos * magnetic
        return np.abs((electric - magnetic) / (electric + magnetic)) ** 2

    box = [(2.15, 2.35), (1.40, 1.48)] + [(58, 72), (93, 113)] * 5 + [(58, 72)]
    return generated(simulate, box, 200, seed)


def catchment(seed):
    """The daily discharge of a catchment with snow, a soil store and two reservoirs, over one spring."""
    days = np.arange(120)
    weather = np.random.default_rng(7)
    rain = weather.gamma(0.8, 12, len(days)) * (weather.random(len(days)) < 0.35)
    air = -5 + 0.16 * days + 4 * np.sin(days / 2.7) + weather.normal(0, 1.5, len(days))

    def simulate(p):
        snow, melt_point, melt_rate, capacity, wetness, exponent, evaporation, percolation, quick, slow = p.T
        soil, upper, lower = wetness * capacity, 0.0, 20.0
        discharge = np.empty((len(p), len(days)))
        for day in days:
            snowfall = rain[day] * np.clip((melt_point + 1 - air[day]) / 2, 0, 1)
            melt = np.clip(melt_rate * (air[day] - melt_point), 0, snow)
            snow = snow + snowfall - melt
            water = rain[day] - snowfall + melt
            runoff = water * np.minimum(soil / capacity, 1) ** exponent
            soil = soil + water - runoff - evaporation * max(air[day], 0) * soil / capacity
            recharge = np.minimum(percolation, upper + runoff)
            upper, lower = upper + runoff - recharge, lower + recharge
            discharge[:, day] = quick * upper + slow * lower
            upper, lower = (1 - quick) * upper, (1 - slow) * lower
        return discharge

    box = [(40, 200), (-1.5, 1.5), (2, 5), (120, 350), (0.4, 0.9), (1, 4), (0.1, 0.3), (0.5, 3), (0.1, 0.4)]
    return generated(simulate, [*box, (0.01, 0.06)], 100, seed)


def predator_prey(seed):
    """The prey in Rosenzweig and MacArthur's model, on both sides of the onset of cycles."""

    def simulate(p):
        capacity, attack, mortality, first_prey = p.T

        def slope(t, state):
            prey, predators = state
            eaten = attack * prey * predators / (1 + prey)
            return prey * (1 - prey / capacity) - eaten, 0.6 * eaten - mortality * predators

        start = np.array([first_prey, np.full(len(p), 0.5)])
        return trajectories(slope, start, np.linspace(0, 35, 100))[:, 0]

    return generated(simulate, [(2.0, 3.6), (1.3, 1.7), (0.35, 0.48), (0.8, 1.8)], 90, seed)


def ladder_filter(seed):
    """25 inputs: the gain in dB of an eleventh-order LC low-pass filter, from tolerances and losses of its parts."""
    order = 11
    frequencies = np.linspace(0.05, 1.3, 80)
    butterworth = 2 * np.sin((2 * np.arange(order) + 1) * np.pi / (2 * order))

    def simulate(p):
        source, load, stray_capacitance = p.T[:3, :, None]
        parts, losses = p.T[3:, :, None].reshape(2, order, -1, 1)
        voltage, current = 1.0, 1 / load
        for k in range(order):
            immittance = (1j + losses[k]) * frequencies * butterworth[k] * parts[k]
            if k % 2:
                voltage = voltage + current / (1 / immittance + 1j * frequencies * stray_capacitance)
            else:
                current = current + voltage * immittance
        return -20 * np.log10(np.abs(voltage + source * current) / 2)

    box = [(0.8, 1.25), (0.8, 1.25), (0.0, 0.04)] + [(0.85, 1.15)] * order + [(0.002, 0.03)] * order
    return generated(simulate, box, 140, seed)


def titration(seed):
    """25 runs: the pH of a diprotic acid as a strong base is added, by bisection of the charge balance."""
    added = np.linspace(0, 30, 60)

    def simulate(p):
        concentration, first_pka, second_pka = p.T[..., None]
        acid, sodium = concentration * 25 / (25 + added), 0.1 * added / (25 + added)
        ph = np.full(acid.shape, 7.0)
        for halving in range(1, 25):
            protons = 10.0**-ph
            single = 10.0**-first_pka / protons
            double = single * 10.0**-second_pka / protons
            charge = protons + sodium - 1e-14 / protons - acid * (single + 2 * double) / (1 + single + double)
            ph += np.sign(charge) * 7 / 2**halving
        return ph

    return generated(simulate, [(0.035, 0.05), (2.5, 4.5), (5.5, 7.5)], 25, seed)


def star_image(seed):
    """A field with 2% noise: a star on 21 × 21 pixels, through an obstructed telescope with seven aberrations."""
    axis = np.linspace(-1, 1, 24)
    x, y = np.meshgrid(axis, axis)
    square = x**2 + y**2
    pupil = (square <= 1) & (square >= 0.3**2)
    coma, spherical = 3 * square - 2, 6 * square**2 - 6 * square + 1
    zernikes = np.array([x, y, 2 * square - 1, x**2 - y**2, 2 * x * y, coma * x, spherical])
    fourier = np.exp(-1j * np.pi * np.outer(np.linspace(-3.5, 3.5, 21), axis))

    def simulate(p):
        wave = pupil * np.exp(2j * np.pi * np.tensordot(p, zernikes, 1))
        return np.abs(fourier @ wave @ fourier.T / pupil.sum()) ** 2

    return generated(simulate, [(-0.15, 0.15)] * 5 + [(-0.12, 0.12)] * 2, 250, seed, noise=0.02)


def footing(seed):
    """A scalar: the bearing capacity in kPa of a strip footing under an inclined load, after Meyerhof."""

    def simulate(p):
        friction, cohesion, unit_weight, width, depth, water_depth, inclination = p.T
        angle = np.radians(np.clip(friction, 10, 45))
        passive = np.tan(np.pi / 4 + angle / 2) ** 2
        surcharge_factor = passive * np.exp(np.pi * np.tan(angle))
        cohesion_factor = (surcharge_factor - 1) / np.tan(angle)
        weight_factor = (surcharge_factor - 1) * np.tan(1.4 * angle)
        surcharge = unit_weight * depth - GRAVITY * np.maximum(depth - water_depth, 0)
        buoyant_weight = unit_weight - GRAVITY * np.clip(1 - (water_depth - depth) / width, 0, 1)
        tilt = np.radians(np.abs(inclination))
        above = (cohesion * cohesion_factor + surcharge * surcharge_factor) * (1 - 2 * tilt / np.pi) ** 2
        return above + buoyant_weight * width * weight_factor / 2 * np.maximum(1 - tilt / angle, 0) ** 2

    laws = [stats.norm(30, 3), lognormal(10, 0.5), stats.norm(19, 1), stats.norm(2, 0.1), lognormal(1.2, 0.2)]
    laws += [stats.gamma(4, scale=0.6), stats.norm(8, 3)]
    return generated(simulate, laws, 70, seed, test=TAIL_TEST_RUNS)


def fatigue_crack(seed):
    """A scalar: the millions of cycles in which an edge crack grows to its critical depth, by Paris's law."""
    width = 0.1

    def simulate(p):
        flaw, rate, exponent, stress_range, peak_stress, toughness = p.T[..., None]
        critical = np.minimum((toughness / (1.12 * peak_stress)) ** 2 / np.pi, 0.6 * width)
        log_growth = np.log(np.maximum(critical / flaw, 1))
        fractions = np.linspace(0, 1, 33)
        depth = flaw * np.exp(log_growth * fractions)
        geometry = np.polyval([30.39, -21.72, 10.55, -0.231, 1.12], depth / width)
        speed = rate * (geometry * stress_range * np.sqrt(np.pi * depth) / 10) ** exponent
        return integrate.simpson(log_growth * depth / speed, x=fractions) / 1e6

    laws = [lognormal(1e-3, 0.5), lognormal(7e-9, 0.3), stats.uniform(2.7, 0.6), lognormal(80, 0.2)]
    laws += [stats.gumbel_r(220, 25), stats.norm(60, 7)]
    return generated(simulate, laws, 30, seed, test=TAIL_TEST_RUNS)


def drug_exposure(seed):
    """A table: the exposure to an oral drug in two compartments, after one dose and at steady state."""
    dose, effective = 200.0, 2.0
    hours = np.linspace(0, 12, 49)

    def simulate(p):
        absorption, delay, clearance, central, peripheral, exchange, logit_absorbed = p.T[..., None]
        elimination, outward, inward = clearance / central, exchange / central, exchange / peripheral
        total = elimination + outward + inward
        fast = (total + np.sqrt(total**2 - 4 * elimination * inward)) / 2
        slow = elimination * inward / fast
        entering = dose * special.expit(logit_absorbed) * absorption / central
        single, steady = 0.0, 0.0
        for rate, second, third in [(fast, slow, absorption), (slow, fast, absorption), (absorption, fast, slow)]:
            weight = entering * (inward - rate) / ((second - rate) * (third - rate))
            single = single + weight * np.exp(-rate * np.maximum(hours - delay, 0))
            steady = steady + weight * np.exp(-rate * ((hours - delay) % 12)) / -np.expm1(-12 * rate)
        area, steady_area = np.trapezoid(single, hours), np.trapezoid(steady, hours)
        return table(
            (single.max(axis=1), 0.89),
            (hours[single.argmax(axis=1)], 0.73),
            (area, 3.9),
            (np.log(2) / slow[:, 0], 7.7),
            (steady.max(axis=1), 1.3),
            (steady.min(axis=1), 0.88),
            (steady_area / area, 0.49),
            (12 * np.ptp(steady, axis=1) / steady_area, 0.52),
            (np.mean(steady > effective, axis=1), 0.3),
        )

    laws = [lognormal(1.1, 0.6), lognormal(0.4, 0.4), lognormal(5, 0.35), lognormal(30, 0.3), lognormal(50, 0.4)]
    laws += [lognormal(7, 0.4), stats.norm(1, 0.5)]
    return generated(simulate, laws, 100, seed, test=TAIL_TEST_RUNS)


def earthquake(seed):
    """A table: the peak and plastic drifts of a three-storey frame with yielding storeys, under a near-fault pulse."""
    step = 0.02

    def simulate(p):
        columns = np.ascontiguousarray(p.T)
        stiffness, strength = columns[:3], columns[3:6]
        damping, peak_ground, period = columns[6:]
        displacement, velocity, shear, peak_drift = np.zeros((4, 3, len(p)))
        peak_roof = np.zeros(len(p))
        for t in np.arange(0, 4, step):
            ground = peak_ground * np.exp(-(((t - 1.5) / 0.6) ** 2)) * np.cos(2 * np.pi * (t - 1.5) / period)
            velocity = (velocity + step * (np.diff(shear, axis=0, append=0) - ground)) / (1 + step * damping)
            displacement += step * velocity
            shear = np.clip(shear + step * stiffness * np.diff(velocity, axis=0, prepend=0), -strength, strength)
            drift = np.diff(displacement, axis=0, prepend=0)
            peak_drift = np.maximum(peak_drift, np.abs(drift))
            peak_roof = np.maximum(peak_roof, np.abs(displacement[-1]))
        plastic_drift = np.abs(drift - shear / stiffness).sum(axis=0)
        return table(
            (peak_drift[0], 0.034),
            (peak_drift[1], 0.023),
            (peak_drift[2], 0.012),
            (peak_roof, 0.04),
            (plastic_drift, 0.031),
        )

    laws = [lognormal(median, 0.2) for median in (500, 420, 300, 11, 9.5, 6.5)]  # per unit of a floor's mass
    laws += [lognormal(1.0, 0.3), stats.gumbel_r(2.2, 0.6), lognormal(0.9, 0.25)]
    return generated(simulate, laws, 150, seed, test=TAIL_TEST_RUNS)


def wind_farm(seed):
    """A table: the power of a leading turbine, of four in Gaussian wakes and of all six, and the wake loss."""
    east, north = np.array([[0, 0, 5, 5, 10, 10], [0, 3, 0.4, 3.4, -0.3, 2.7]])  # in rotor diameters

    def power(speed, density):
        return np.clip(1.8e-3 * density * (speed**3 - 3**3), 0, 3)

    def simulate(p):
        speed, direction, turbulence, density, thrust = p.T[..., None]
        cos, sin = np.cos(np.radians(direction)), np.sin(np.radians(direction))
        along, across = east * cos + north * sin, north * cos - east * sin
        squared_deficit = np.zeros_like(along)
        for turbine in range(len(east)):
            behind, aside = along - along[:, [turbine]], across - across[:, [turbine]]
            width = 0.35 + (0.38 * turbulence + 0.004) * np.abs(behind)
            deficit = (1 - np.sqrt(1 - thrust / (8 * width**2))) * np.exp(-((aside / width) ** 2) / 2)
            squared_deficit += (behind > 0) * deficit**2
        speeds = speed * (1 - np.sqrt(squared_deficit))
        powers = power(speeds, density)
        loss = 1 - np.mean((speeds / speed) ** 3, axis=1)
        return table((powers[:, 0], 0.95), (powers[:, 2:], 0.93), (powers.sum(axis=1), 5.4), (loss, 0.049))

    laws = [stats.gamma(14, scale=0.68), stats.norm(2, 7), lognormal(0.09, 0.35), stats.norm(1.22, 0.04)]
    return generated(simulate, [*laws, stats.uniform(0.65, 0.2)], 110, seed, test=TAIL_TEST_RUNS)


def mortgage_pool(seed):
    """The quarterly cash flow of a pool of mortgages that prepay when rates fall and default when prices do."""
    coupon, term = 0.06 / 4, 120

    def simulate(p):
        rate_shock, long_rate, reversion, turnover, refinancing, hazard, price_growth, severity = p.T
        balance, eager = np.full(len(p), 100.0), np.ones(len(p))
        cash = np.empty((len(p), 48))
        for quarter in range(cash.shape[1]):
            years = (quarter + 1) / 4
            rate = long_rate + (6 + rate_shock - long_rate) * np.exp(-reversion * years)
            refinanced = refinancing * eager * special.expit(2.5 * (5.2 - rate)) / 4
            eager = eager * np.exp(-0.7 * refinanced)
            prepaid = -np.expm1(-min(years / 2.5, 1) * turnover / 4 - refinanced)
            distress = special.expit(8 * (0.9 * np.exp(-(price_growth + 0.015) * years) - 1))
            defaulted = balance * -np.expm1(-hazard * distress / 4)
            performing = balance - defaulted
            payment = performing * coupon / (1 - (1 + coupon) ** (quarter - term))
            owed = performing * (1 + coupon) - payment
            cash[:, quarter] = payment + prepaid * owed + (1 - severity) * defaulted
            balance = (1 - prepaid) * owed
        return cash

    laws = [stats.t(5, 0, 0.7), stats.norm(5.5, 1), lognormal(0.3, 0.4), lognormal(0.07, 0.3), lognormal(0.4, 0.3)]
    laws += [lognormal(0.05, 0.7), stats.t(6, 0.02, 0.025), stats.uniform(0.2, 0.3)]
    return generated(simulate, laws, 120, seed, test=TAIL_TEST_RUNS)


def oxygen_sag(seed):
    """32 runs: the dissolved oxygen at 20 stations below a sewage outfall, by Streeter and Phelps with nitrogen."""
    metres = np.linspace(2e3, 1.5e5, 20)

    def simulate(p):
        river_flow, waste_flow, carbon_demand, nitrogen_demand, decay, nitrification, celsius = p.T[..., None]
        flow = river_flow + waste_flow
        dilution, speed, depth = waste_flow / flow, 0.1 * flow**0.4, 0.7 * flow**0.4
        days = metres / speed / 86400
        aeration = 3.93 * np.sqrt(speed) / depth**1.5 * 1.024 ** (celsius - 20)
        saturation = 14.3 * np.exp(-0.0225 * celsius)
        deficit = (0.5 + dilution * (saturation - 2)) * np.exp(-aeration * days)
        for demand, rate_at_20, warming in [(carbon_demand, decay, 1.047), (nitrogen_demand, nitrification, 1.08)]:
            rate = rate_at_20 * warming ** (celsius - 20)
            response = days * np.exp(-np.minimum(rate, aeration) * days) * special.exprel(-abs(aeration - rate) * days)
            deficit += dilution * demand * rate * response
        return np.maximum(saturation - deficit, 0)

    laws = [lognormal(12, 0.5), stats.gamma(16, scale=0.07), lognormal(110, 0.35), lognormal(70, 0.3)]
    laws += [lognormal(0.35, 0.3), lognormal(0.15, 0.4), stats.norm(18, 4)]
    return generated(simulate, laws, 32, seed, test=TAIL_TEST_RUNS)


def weld(seed):
    """A field with 3% noise: the temperature rise 2 mm under a moving arc, by Rosenthal's source and its image."""
    along, across = np.meshgrid(np.linspace(-0.03, 0.006, 20), np.linspace(-0.01, 0.01, 12))
    depth = 0.002

    def simulate(p):
        power, speed, conductivity, heat_capacity, offset, backing = p.T[..., None, None]
        decay = speed * heat_capacity / (2 * conductivity)
        horizontal = along**2 + (across - offset) ** 2
        rise = 0.0
        for vertical in (depth, depth + 2 * backing):
            distance = np.sqrt(horizontal + vertical**2)
            rise = rise + np.exp(-decay * (distance + along)) / distance
        return power * rise / (2 * np.pi * conductivity)

    laws = [stats.norm(900, 100), lognormal(4e-3, 0.35), lognormal(32, 0.2), stats.norm(4.6e6, 3e5)]
    laws += [stats.t(5, 0, 1e-3), stats.gamma(8, scale=5e-4)]
    return generated(simulate, laws, 60, seed, noise=0.03, test=TAIL_TEST_RUNS)


BOUNDED = {
    make.__name__: make
    for make in (
        heat_exchanger,
        golf_drive,
        batch_reactor,
        rectifier,
        cruise_control,
        battery,
        mirror_coating,
        catchment,
        predator_prey,
        ladder_filter,
        titration,
        star_image,
    )
}
UNBOUNDED = {
    make.__name__: make
    for make in (footing, fatigue_crack, drug_exposure, earthquake, wind_farm, mortgage_pool, oxygen_sag, weld)
}
UNSEEN = BOUNDED | UNBOUNDED
